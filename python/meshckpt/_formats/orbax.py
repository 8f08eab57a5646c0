"""An Orbax checkpoint: one item, or a folder of items. An item is a pytree, JSON, or again a folder of items."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .contents import Contents, Files, Skipped, Unread, damaged, reading, within
from .leaf_lists import read_json
from .orbax_pytree import KEY_NOTE, TREE_FILE, read_pytree
from .zarr_arrays import ZarrTensors

Tensors = ZarrTensors

_STEP_FILE = "_CHECKPOINT_METADATA"
_COMMIT_FILE = "commit_success.txt"
_UNFINISHED_NAMES = (".orbax-checkpoint-tmp", ".partial_save")
_JSON_FILES = ("metadata", "data.json", "index")
"""For the versions that do not record an item's handler. The last is axlearn's."""


def contents(path: Path, files: Files) -> Contents:
    is_item = (path / TREE_FILE).exists()
    described = _finished_step(path, files)
    if is_item and not described:
        _finished_step(path.parent, files)
    with reading(path / _STEP_FILE):
        handlers, metrics = described.get("item_handlers") or {}, described.get("metrics") or {}
        if isinstance(handlers, str) or is_item:
            tree = _item(path, handlers if isinstance(handlers, str) else "", files)
        else:
            tree = _items(path, handlers, files)
            if (path / "metrics" / "metrics").is_file():  # a manager's; an item of the user's has another file
                del tree["metrics"]
                metrics = read_json(path / "metrics" / "metrics", files)
            if len(tree) == 1 and _is_default(name := next(iter(tree)), handlers.get(name) or ""):
                tree = tree[name]

        leaves = dict(_leaves(metrics, "")) if metrics is not None else {}
        numbers = {name: float(it) for name, it in leaves.items() if isinstance(it, int | float) and math.isfinite(it)}
        lost = [f"metrics/{name}" for name in leaves if name not in numbers]
        lost += ["custom_metadata"] if described.get("custom_metadata") else []
    if lost and isinstance(tree, dict):
        tree.setdefault(_STEP_FILE, {name: Skipped() for name in lost})
    return Contents(tree, is_flattened=True, metrics=numbers)


def _finished_step(folder: Path, files: Files) -> dict[str, Any]:
    """Its description, if it has one. Orbax commits by a rename, or on object stores by a file."""
    described = read_json(folder / _STEP_FILE, files) if (folder / _STEP_FILE).exists() else {}
    with reading(folder / _STEP_FILE):
        lacks_commit = described.get("commit_timestamp_nsecs", 0) is None and not (folder / _COMMIT_FILE).exists()
    if lacks_commit or any(it in folder.resolve().name for it in _UNFINISHED_NAMES):
        raise damaged("Orbax has not finished this save", folder)
    return described


def _is_default(name: str, handler: str) -> bool:
    """Whether Orbax chose the name, for a save of one tree."""
    return name in ("state", "pytree") if ".v1." in handler else name == "default"


def _items(folder: Path, handlers: dict[str, str | None], files: Files) -> dict[str, Any]:
    names = {*handlers, *(it.name for it in folder.iterdir() if it.is_dir() and not it.name.startswith("."))}
    items = {}
    for name in sorted(names):
        item = within(folder, name)
        if not item.is_dir():
            raise damaged(f"its item {name!r} is missing", folder)
        _finished_step(item, files)
        items[name] = _item(item, handlers.get(name) or "", files)
    return items


def _item(folder: Path, handler: str, files: Files) -> Any:
    kind = handler.rpartition(".")[2]
    names = [it.name for it in folder.iterdir() if it.name not in (_STEP_FILE, _COMMIT_FILE)]
    if kind.endswith("RandomKeyCheckpointHandler"):
        return _random_key(folder, files)
    if kind == "ArrayCheckpointHandler":
        return _only(read_pytree(folder, files), folder)
    has_arrays = "_sharding" in names or "manifest.ocdbt" in names
    if TREE_FILE in names or has_arrays or kind.startswith(("PyTree", "Standard")):
        return read_pytree(folder, files)
    if kind.startswith("Json") or (not kind and len(names) == 1 and names[0] in _JSON_FILES):
        if len(names) != 1:
            raise damaged(f"it should hold one JSON file, but holds {len(names)} files", folder)
        return read_json(folder / names[0], files)
    return Skipped()


def _random_key(folder: Path, files: Files) -> Any:
    """Two items: the key's data, and JSON with the same name and "_metadata"."""
    with reading(folder):
        name = min(it.name for it in folder.iterdir() if it.is_dir())
        data, form = read_pytree(folder / name, files), read_json(folder / f"{name}_metadata" / "metadata", files)
        if "legacy" in form:  # NumPy's
            return tuple(data) if form["legacy"] else data
        key = _only(data, folder)
        # The generator is not recorded. Only JAX's default has two words.
        is_known = form["typed"] and isinstance(key, Unread) and key.shape[-1:] == (2,)
        return dataclasses.replace(key, annotations={KEY_NOTE: "threefry2x32"}) if is_known else key


def _only(tree: Any, folder: Path) -> Any:
    with reading(folder):
        (leaf,) = tree.values()
    return leaf


def _leaves(tree: Any, name: str) -> Iterator[tuple[str, Any]]:
    if not isinstance(tree, dict | list):
        yield name or "value", tree
        return
    for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
        yield from _leaves(child, f"{name}/{key}" if name else str(key))
