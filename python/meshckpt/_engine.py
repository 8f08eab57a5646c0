"""One save, one restore."""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from . import _core
from ._mesh import Mesh, world_mesh
from ._options import RestoreOptions, SaveOptions, plain_metrics
from ._reader import PathLike, Reader
from ._reports import RestoreReport, SaveReport
from ._state.walk import Walk, native_restore_options

if TYPE_CHECKING:
    from typing_extensions import Unpack


def save(path: PathLike, state: Any, *, mesh: Mesh | None = None, **options: Unpack[SaveOptions]) -> SaveReport:
    """Collective. Saves `state` as the directory `path`, and returns when it is durable.

    Without `mesh`, all ranks of the job take part. On failure it raises the same `Error` on every rank, and what was at
    `path` stays whole.
    """
    mesh = mesh or world_mesh()

    def check() -> tuple[str, _core.SaveOptions]:
        return os.fsdecode(path), _core.SaveOptions({**options, "metrics": plain_metrics(options.get("metrics"))})

    target, native_options = mesh.together("save", check)
    walk = Walk.for_save(mesh, action_on("save", target), state)
    return SaveReport(**_core.save(target, walk.native, native_options))


def restore(
    path: PathLike, state: Any, *, mesh: Mesh | None = None, **options: Unpack[RestoreOptions]
) -> RestoreReport:
    """Collective. Fills `state` from a checkpoint, safetensors, an HDF5 file, or another library's checkpoint.

    Arrays, dicts and lists change in place, and objects are given their state. A state with JAX arrays is left as it
    is. Either way the report's `tree` is the restored state. A mismatch raises before any of `state` changes.
    """
    return run_restore(path, state, mesh, options, in_place=True)


def run_restore(
    path: PathLike, state: Any, mesh: Mesh | None, options: RestoreOptions, in_place: bool, wrappers: Iterable[str] = ()
) -> RestoreReport:
    mesh = mesh or world_mesh()
    source, native_options = mesh.together("restore", lambda: (os.fsdecode(path), native_restore_options(options)))
    reader = Reader(_core.Reader.open_together(mesh._native, source))
    walk = Walk.for_restore(mesh, action_on("restore", source), state, reader, options, wrappers)
    report = _core.restore(source, walk.native, native_options)
    tree = walk.finish(report, in_place)
    return RestoreReport(**report, tree=tree)


def action_on(verb: str, path: PathLike) -> str:
    return f"{verb} {os.fsencode(path).decode(errors='backslashreplace')}"
