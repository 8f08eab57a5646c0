"""An axlearn checkpoint: `index` lists the state's leaves, and `gda/` has a zarr array for each tensor."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from .contents import Contents, Files, Skipped, damaged, reading
from .leaf_lists import nested, read_json
from .zarr_arrays import Layout, ZarrArray, ZarrFolder, ZarrTensors

Tensors = ZarrTensors


def contents(path: Path, files: Files) -> Contents:
    index = path / "index"
    with reading(index):
        leaves = dict(read_json(index, files))
        leaves.pop("step")  # it is no part of the state, and the folder's name has it too
        tensors = {name: it for name, it in leaves.items() if isinstance(it, dict)}
        arrays = ZarrFolder(files.add(index), Layout(), files).arrays([f"gda/{name}" for name in tensors])
        for name, described in tensors.items():
            _require_as_described(arrays[f"gda/{name}"], described, path / "gda" / name)
            leaves[name] = arrays[f"gda/{name}"].unread("jax")
        tree = nested({name: Skipped() if _is_input_iterator(it) else it for name, it in leaves.items()})
    return Contents(tree, is_flattened=True)


def _is_input_iterator(leaf: Any) -> bool:
    """The index has only its class. Each process stored its own state elsewhere."""
    return isinstance(leaf, str) and leaf.startswith("<class ")


def _require_as_described(array: ZarrArray, described: dict[str, str], path: Path) -> None:
    found = {"dtype": array.dtype, "shape": str(tuple(array.shape))}
    if found != {key: described[key] for key in found}:
        raise damaged(f"the index lists it as {described}, but it is {found}", path)
