"""Checking a checkpoint without restoring it."""

from __future__ import annotations

import os
from dataclasses import dataclass

from . import _core
from ._errors import ErrorCode
from ._mesh import Mesh
from ._options import ProgressCallback
from ._reader import PathLike


@dataclass(frozen=True)
class Damage:
    """One entry or file that is damaged."""

    kind: str
    """One of "tensor", "value", "per_rank", "feed" and "file"."""
    name: str
    code: ErrorCode
    """`corrupt` for bytes that are wrong, or `io` for bytes that the storage failed to read, perhaps only for now."""
    cause: str
    """Like `code`, of the first fault in it."""
    faults: int


@dataclass(frozen=True)
class VerifyReport:
    """Equal on all ranks. It is true if nothing is damaged."""

    kind: str
    """One of "checkpoint", "safetensors" and "hdf5", or empty if the metadata is too damaged to list anything."""
    tensors: int
    file_bytes: int
    damaged: list[Damage]

    @property
    def ok(self) -> bool:
        return not self.damaged

    def __bool__(self) -> bool:
        """Or else `assert meshckpt.verify(path)` could never fail."""
        return self.ok


def verify(path: PathLike, *, mesh: Mesh | None = None, progress: ProgressCallback | None = None) -> VerifyReport:
    """Reads all of anything that `restore` takes, and checks every byte of a checkpoint's files.

    Without `mesh` it is local and needs no MPI, like `open`. With one it is collective, and the ranks share the
    reading. Damage is a result. It raises `Error` for other failures, such as a path that is not there.
    """

    def check() -> tuple[str, _core.VerifyOptions]:
        return os.fsdecode(path), _core.VerifyOptions({"progress": progress})

    if mesh is None:
        found = _core.verify(*check())
    else:
        found = _core.verify_together(mesh._native, *mesh.together("verify", check))
    kind, tensors, file_bytes, damaged = found
    return VerifyReport(kind, tensors, file_bytes, [Damage(*it) for it in damaged])
