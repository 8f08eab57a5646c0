"""Lightning loads a checkpoint as one dict, with no state to fill, and falls back on nothing. This does both."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch

from ... import _core, _log
from ..._engine import restore
from ..._errors import Error
from ..._mesh import Mesh, world_mesh
from ..._reader import Reader
from ..._state.structure import Structure
from ..._tree import as_tree
from ..._verify import verify
from ...torch._local import dtype_named
from .._rank_0 import from_rank_0

T = TypeVar("T")


def mesh_for(world_size: int) -> Mesh:
    """Collective over Lightning's processes."""
    mesh = Mesh(comm="self") if world_size == 1 else world_mesh()
    if mesh.size != world_size:
        raise Error("invalid_argument", f"Lightning has {world_size} processes, but meshckpt finds {mesh.size} ranks")
    return mesh


def warn(mesh: Mesh, message: str) -> None:
    if mesh.rank == 0:
        _log.emit("warning", message, {})


def is_lightnings(path: Any) -> bool:
    """Whether Lightning's own code wrote it, or it is somewhere that only that code reaches."""
    return "://" in str(path) or Path(path).is_file() or (Path(path) / "meta.pt").is_file()


def open_together(mesh: Mesh, path: Path) -> Reader:
    return Reader(_core.Reader.open_together(mesh._native, str(path)))


def top_key(name: str) -> str:
    return name.partition("/")[0]


def read_whole(mesh: Mesh, path: Path, reader: Reader, wanted: Callable[[str], bool]) -> dict[str, Any]:
    """Collective. As `read_tree` for the `wanted` entries, on every rank, but the ranks share the reading."""

    def blanks() -> dict[str, Any]:
        stored = (it for it in reader.tensors.values() if wanted(it.name))
        return {it.name: torch.empty(it.shape, dtype=dtype_named(it.dtype_name), device="cpu") for it in stored}

    def tree() -> dict[str, Any]:
        others = {name: reader[name] for name in reader if name not in reader.tensors and wanted(name)}
        return as_tree(tensors | others, Structure.decoded(reader._structure))

    tensors = mesh.together(f"restore {path}", blanks)
    if tensors:
        restore(path, tensors, mesh=mesh, validation="contains_state", filter=tensors.__contains__)
    return mesh.together(f"restore {path}", tree)


def require_sound(mesh: Mesh, path: Path) -> None:
    """Collective. Reads all of it."""
    if damaged := verify(path, mesh=mesh).damaged:
        raise Error(damaged[0].code, damaged[0].cause, damaged[0].name, action=f"restore {path}")


def first_good(mesh: Mesh, paths: Sequence[Path], load: Callable[[Path], T]) -> tuple[T, list[Path]]:
    """Collective. What `load` gives for the first of `paths` that is not damaged, and the damaged ones before it."""
    failures: list[Error] = []
    for path in paths:
        try:
            return load(path), list(paths[: len(failures)])
        except Error as failure:
            if not _is_damaged(mesh, path, failure):
                raise
            warn(mesh, f"{failure}; trying an earlier checkpoint")
            failures.append(failure)
    reasons = "".join(f"\n  {it}" for it in failures)
    raise Error("corrupt", f"no checkpoint is good  (to start from zero, use another folder){reasons}", action="resume")


def _is_damaged(mesh: Mesh, path: Path, failure: Error) -> bool:
    """A second look, since a good checkpoint must not be given up for a passing fault."""
    if from_rank_0(mesh, f"examine {path}", lambda: not (path / "state.h5").exists()):
        return True
    return failure.code == "corrupt" and any(it.code == "corrupt" for it in verify(path, mesh=mesh).damaged)
