"""The keyword arguments of the calls. One that is left out, or None, has the default of the C++ option of its name."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Protocol, SupportsFloat, TypedDict

from ._custom_adapters import Adapter
from ._errors import Error
from ._policies import KeepBest, SavePolicy

Metrics = Mapping[str, SupportsFloat | None]


class _WantsJobTotal(Protocol):
    def __call__(self, bytes_done: int, bytes_total: int, /, *, job_bytes_total: int) -> object: ...


ProgressCallback = Callable[[int, int], object] | _WantsJobTotal
"""Gets the bytes done and the bytes in all, of this rank. What it raises fails the call on all ranks."""


class DeviceOptions(TypedDict, total=False):
    """How a rank uses its GPU. Nothing here takes effect until a state holds CUDA memory."""

    device: int | None
    transport: Literal["automatic", "mpi", "nccl"]
    scratch_bytes: int
    max_nccl_peers: int
    min_nccl_bytes: int


class StorageOptions(TypedDict, total=False):
    """How a checkpoint is laid out and written. All ranks must give the same."""

    block_bytes: int
    transfer_bytes: int
    alignment: int
    part_files: int
    writers_per_node: int
    mpi_hints: Mapping[str, str]
    suit_file_system: bool


class _WriteOptions(TypedDict, total=False):
    writer: Literal["automatic", "collective", "direct"]
    check_replicas: bool
    """Compare all replicated data, and fail if it differs. Otherwise a sample is compared, with a warning."""
    storage: StorageOptions


class SaveOptions(_WriteOptions, total=False):
    overwrite: bool
    """Replace a checkpoint that is already there. A crash leaves the old one or the new one."""
    step: int | None
    metrics: Metrics | None
    attributes: Mapping[str, str] | None
    progress: ProgressCallback | None


class RestoreOptions(TypedDict, total=False):
    step: int | None
    """The step that a `Checkpointer` restores, in place of the latest."""
    validation: Literal["exact", "exact_up_to_dtype", "contains_state", "contains_state_up_to_dtype"]
    readers: Literal["shared", "first_group", "every_group"]
    replica_axis: str
    per_rank: Literal["fail", "skip", "read_all"]
    """What becomes of `PerRank` state that another number of ranks saved."""
    filter: Callable[[str], object] | None
    """Only names for which it is true count, in the state and in the checkpoint alike."""
    may_be_missing: Sequence[str]
    """Patterns of entries that the checkpoint may lack. Those keep their values."""
    adapters: Sequence[Adapter]
    progress: ProgressCallback | None
    direct_io: bool
    """True, the default: large reads that are not cached bypass the page cache."""


class LocalOptions(TypedDict, total=False):
    """The local tier: steps in the hosts' own memory or on their disks, with copies on other hosts."""

    dir: str | PathLike[str]
    """A folder that each host has for itself, such as /dev/shm. It must exist."""
    save_policy: SavePolicy | None
    copies: int
    """Each block lies on this many hosts, so a step outlives the loss of one fewer."""
    keep_last_n: int


class CheckpointerOptions(_WriteOptions, total=False):
    save_policy: SavePolicy | None
    keep_last_n: int
    keep_every_n_steps: int
    keep_period: int
    keep_every_n_seconds: float
    keep_best: KeepBest | None
    background: bool
    """True, the default: `save` returns once the state is copied, and a thread writes it."""
    borrow: bool
    """`save` does not wait for that copy. Call `wait_until_staged` before changing the arrays."""
    max_staging_bytes: int | None
    read_only: bool
    handle_signals: bool
    """Takes SIGUSR1 or SIGTERM on any rank as a preemption."""
    preempt_at: datetime | float | None
    """Takes this time, a `datetime` or as `time.time` counts, as a preemption."""
    agreement_lag: int
    rewrite_frozen_every: int
    on_durable: Callable[[int, Path], object] | None
    """Gets each step that becomes durable, and its folder, on a thread of rank 0. What it raises is a warning."""
    on_durable_command: Sequence[str | PathLike[str]]
    """Likewise a program and its arguments, to which the folder is added. No shell reads them."""
    local: LocalOptions | None
    start_from: str | PathLike[str] | None
    """What `restore` reads while the run has no step: anything that `meshckpt.restore` takes, or a run folder."""
    start_options: RestoreOptions | None
    """For that restore alone, in place of the call's. `step` picks a step, or numbers a source that has no number."""


def plain_metrics(metrics: Metrics | None) -> dict[str, float]:
    """A metric may be a NumPy, PyTorch or JAX scalar, or None on a rank that lacks it."""
    return {name: _metric(name, value) for name, value in (metrics or {}).items() if value is not None}


def _metric(name: str, value: Any) -> float:
    if not isinstance(name, str):
        raise Error("invalid_argument", "its name is not a str", f"metric {name!r}")
    try:
        return float(value.item() if hasattr(value, "item") else value)
    except Exception as raised:
        raise Error("invalid_argument", f"it is not one number: {raised}", f"metric {name}") from raised


def plain_attributes(attributes: Mapping[str, str] | None) -> dict[str, str]:
    for name, text in (attributes or {}).items():
        if not isinstance(name, str) or not isinstance(text, str):
            raise Error("invalid_argument", "its name and its text must each be a str", f"attribute {name}")
    return dict(attributes or {})
