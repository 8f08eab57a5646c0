"""Sharded checkpoints for large training jobs.

`meshckpt.torch` and `meshckpt.jax` hold what is particular to those frameworks, and load on first use.
"""

import importlib
from types import ModuleType

from ._process import cxx_runtime as _cxx_runtime  # noqa: F401 (it must come before the extension)

# isort: split
from . import _core, adapters
from ._checkpointer import Checkpointer
from ._custom_adapters import CheckpointAdapter, ReshardCallback, RestoreInput
from ._engine import restore, save
from ._errors import Error, ErrorCode
from ._geometry import Box, Layout, Slice
from ._mesh import Mesh
from ._options import CheckpointerOptions, DeviceOptions, LocalOptions, RestoreOptions, SaveOptions, StorageOptions
from ._policies import (
    KeepBest,
    SavePolicy,
    any_of,
    at_steps,
    best_metric,
    every_n_seconds,
    every_n_steps,
    every_n_steps_and_last,
    keep_all,
    save_when,
)
from ._process.cuda import cuda_version, device_count, nccl_version
from ._process.signals import install_signal_handlers, shield_worker
from ._progress import ProgressBar
from ._reader import Metadata, Reader, StoredTensor, open
from ._reports import Report, RestoreReport, SaveReport, Setting, Slowest, StepReport
from ._stacking import StackedTable, TableStacking
from ._tensor import Tensor
from ._tree import read_tree
from ._verify import Damage, VerifyReport, verify
from ._whole import Feed, PerRank

__version__ = _core.version

__all__ = [
    "Box",
    "CheckpointAdapter",
    "Checkpointer",
    "CheckpointerOptions",
    "Damage",
    "DeviceOptions",
    "Error",
    "ErrorCode",
    "Feed",
    "KeepBest",
    "Layout",
    "LocalOptions",
    "Mesh",
    "Metadata",
    "PerRank",
    "ProgressBar",
    "Reader",
    "Report",
    "ReshardCallback",
    "RestoreInput",
    "RestoreOptions",
    "RestoreReport",
    "SaveOptions",
    "SavePolicy",
    "SaveReport",
    "Setting",
    "Slice",
    "Slowest",
    "StackedTable",
    "StepReport",
    "StorageOptions",
    "StoredTensor",
    "TableStacking",
    "Tensor",
    "VerifyReport",
    "adapters",
    "any_of",
    "at_steps",
    "best_metric",
    "cuda_version",
    "device_count",
    "every_n_seconds",
    "every_n_steps",
    "every_n_steps_and_last",
    "install_signal_handlers",
    "keep_all",
    "nccl_version",
    "open",
    "read_tree",
    "restore",
    "save",
    "save_when",
    "shield_worker",
    "verify",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("jax", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
