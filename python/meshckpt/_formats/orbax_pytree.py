"""One pytree of an Orbax checkpoint. `_METADATA` lists its leaves, and each is stored under its keys joined by "."."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .contents import Files, Skipped, damaged, reading
from .leaf_lists import Branch, read_json
from .zarr_arrays import Layout, ZarrFolder

TREE_FILE = "_METADATA"
KEY_NOTE = "jax.random.key"
"""As in `meshckpt.jax`, which cannot be imported without JAX."""

_SEQUENCE_KEY = 1
_EMPTY: dict[str, Callable[[], Any]] = {
    "None": lambda: None,
    "NamedTuple": lambda: None,
    "Dict": dict,
    "List": list,
    "Tuple": tuple,
}
_LIBRARIES = {"jax.Array": "jax", "np.ndarray": "numpy"}


@dataclass
class _Leaf:
    keys: list[str | int]
    """Numbers are positions in a sequence."""
    kind: str

    @property
    def name(self) -> str:
        return ".".join(map(str, self.keys))


def read_pytree(folder: Path, files: Files) -> Any:
    path = folder / TREE_FILE
    described = read_json(path, files)
    with reading(path):
        leaves = [_leaf(it) for it in described["tree_metadata"].values()]
        names = [it.name for it in leaves if it.kind in (*_LIBRARIES, "scalar")]
        if shared := [name for name, count in Counter(names).items() if count > 1]:
            raise damaged(f"Orbax stored two arrays under the one name {shared[0]!r}", path)
        arrays = ZarrFolder(files.add(path), _layout(folder, described), files).arrays(names)
        generators = _key_generators(folder, files)
        strings = read_json(folder / "_strings.json", files) if any(it.kind == "string" for it in leaves) else {}

        def value(leaf: _Leaf) -> Any:
            if leaf.kind in _LIBRARIES:
                notes = {KEY_NOTE: generators[leaf.name]} if leaf.name in generators else {}
                return arrays[leaf.name].unread(_LIBRARIES[leaf.kind], notes)
            if leaf.kind == "scalar":
                return arrays[leaf.name].number()
            if leaf.kind == "string":
                return _at_json_pointer(strings, leaf.name)
            return _EMPTY.get(leaf.kind, Skipped)()

        root = Branch()
        for leaf in leaves:
            root.put(["", *leaf.keys], value(leaf))
        return root.contents().get("", {})


def _leaf(described: dict[str, Any]) -> _Leaf:
    keys = [int(it["key"]) if it["key_type"] == _SEQUENCE_KEY else str(it["key"]) for it in described["key_metadata"]]
    kind = described["value_metadata"]["value_type"]
    # Early versions could put a leaf into one msgpack file instead.
    is_elsewhere = described["value_metadata"].get("skip_deserialize") and kind not in _EMPTY
    return _Leaf(keys, "" if is_elsewhere else kind)


def _layout(folder: Path, described: dict[str, Any]) -> Layout:
    """Its zarr 2 arrays have no fill value, so every chunk is stored. For zarr 3, only later versions ensure that."""
    is_ocdbt = bool(described.get("use_ocdbt")) or (folder / "manifest.ocdbt").exists()
    is_zarr3 = bool(described.get("use_zarr3"))
    return Layout(is_ocdbt, is_zarr3, is_zarr3 and not described.get("store_array_data_equal_to_fill_value"))


def _key_generators(folder: Path, files: Files) -> dict[str, str]:
    """Of the arrays that are typed random keys. Every process records the same."""
    path = min((folder / "array_metadatas").glob("process_*"), default=None)
    if path is None:
        return {}
    with reading(path):
        arrays = [it["array_metadata"] for it in read_json(path, files)["array_metadatas"]]
        notes = {it["param_name"]: it.get("ext_metadata") or {} for it in arrays}
        return {name: str(it["random_key_impl"]) for name, it in notes.items() if "random_key_impl" in it}


def _at_json_pointer(document: Any, pointer: str) -> Any:
    for key in pointer.split("/"):
        document = document[key.replace("~1", "/").replace("~0", "~")]
    return document
