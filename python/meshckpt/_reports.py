from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Slowest(NamedTuple):
    """The rank that spent the longest in a phase."""

    seconds: float
    rank: int
    host: str


class Setting(NamedTuple):
    """What was used for one tuning option."""

    value: str
    """Spelled as for its environment variable: "4MiB"."""
    reason: str
    """Why, in words for people."""


@dataclass(frozen=True)
class Report:
    """What one rank did in a save or a restore."""

    bytes: int
    """The stored size of the tensors, over the whole job."""
    storage_bytes: int
    """Tensor bytes that this rank wrote to storage, or read from it."""
    sent_bytes: int
    """Bytes that this rank sent to other ranks."""
    seconds: float
    phase_seconds: dict[str, float]
    transport: str
    """What carried the exchange: "mpi", "nccl" or "mpi+nccl". In a job that MPI did not start, "ucx" stands for
    "mpi", or "none" if it has one process."""
    slowest: dict[str, Slowest] = field(default_factory=dict, kw_only=True)
    """For each phase of any rank, and for the "stall" of a `Checkpointer`'s save. Equal on all ranks."""
    settings: dict[str, Setting] = field(default_factory=dict, kw_only=True)
    """By the name of the option, such as "alignment"."""
    device_bytes: int = field(default=0, kw_only=True)
    """The GPU memory that the mesh holds on this rank: for packing, and what NCCL took."""
    tier: str = field(default="shared", kw_only=True)
    """Where it went or came from: "shared", or for a `Checkpointer` also "local" or "start_from"."""


@dataclass(frozen=True)
class SaveReport(Report):
    linked_bytes: int
    """The stored size of the frozen tensors that were linked and not written."""
    writer: str = field(default="", kw_only=True)
    """The writer that ran: "collective" or "direct"."""
    writer_reason: str = field(default="", kw_only=True)
    """Why that one ran, in words for people."""


@dataclass(frozen=True)
class StepReport(SaveReport):
    """A finished save of a `Checkpointer`. Its `seconds` run from the call of `save` until the step was durable."""

    step: int
    stall_seconds: float
    staged_bytes: int


@dataclass(frozen=True)
class RestoreReport(Report):
    """The lists are sorted, and cover this rank's state."""

    restored: list[str]
    adapted: list[str]
    kept: list[str]
    """Entries that kept their values."""
    ignored: list[str]
    """Stored entries that no rank used."""
    unsaved_buffers: list[str] = field(default_factory=list, kw_only=True)
    """Non-persistent buffers of the restored modules. After `to_empty`, the program must fill them itself."""
    tree: Any = field(default=None, repr=False, compare=False)
    """From `meshckpt.restore`, the restored state: the one passed in, unless that cannot be changed in place."""
