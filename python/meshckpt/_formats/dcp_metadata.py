"""Lists what one DCP folder holds, from its `.metadata`, or for Hugging Face shards from their headers."""

from __future__ import annotations

import io
from collections import defaultdict
from pathlib import Path
from typing import Any

from .._errors import Error
from . import pickles, torch_save
from .contents import Files, Unread, damaged, read_bytes, reading, within
from .dcp_chunks import Chunk, chunked, safetensors_pieces
from .pickle_names import NAMES
from .torch_tensors import dtype_in, sizes


def dcp_tree(folder: Path, files: Files) -> dict[str, Any]:
    if not (folder / ".metadata").exists() and (shards := sorted(folder.glob("shard-*-model-*.safetensors"))):
        return _hugging_face_tree(shards, files)
    return described_tree(load_metadata(folder, files), folder, files)


def load_metadata(folder: Path, files: Files) -> dict[str, Any]:
    data = read_bytes(files, files.add(folder / ".metadata"))
    with reading(folder / ".metadata"):
        return pickles.load(io.BytesIO(data), len(data), NAMES).state


def described_tree(metadata: dict[str, Any], folder: Path, files: Files) -> dict[str, Any]:
    with reading(folder / ".metadata"):
        places = _places(metadata["storage_data"], folder, files)
        paths = metadata.get("planner_data") or {}
        root = _Group()
        entries = metadata["state_dict_metadata"]
        for key in (it for it in {**paths, **entries} if it in entries):  # the paths have the order of the state
            entry = entries[key]
            is_tensor = entry.of.name.endswith(".TensorStorageMetadata")
            if not is_tensor and (key, None) not in places:
                raise damaged(f"it does not say where {key!a} is")
            leaf = _tensor(key, entry.state, places) if is_tensor else torch_save.load(files, *places[key, None])
            root.put(paths.get(key, (key,)), leaf)
        return root.contents()


class _Group(dict[Any, Any]):
    """A container that DCP took apart. Its keys are numbers if it was a list."""

    def put(self, path: Any, leaf: Any) -> None:
        group = self
        if not all(type(key) in (str, int) for key in path):
            raise damaged("the path of an entry is not made of names and numbers")
        for key in path[:-1]:
            group = group.setdefault(key, _Group())
            if type(group) is not _Group:
                break
        if type(group) is not _Group or path[-1] in group:
            raise damaged(f"two entries have the place {path!a}")
        group[path[-1]] = leaf

    def contents(self) -> Any:
        """A list that lost an empty dict stays a dict, so that its other items keep their numbers."""
        items = {key: it.contents() if type(it) is _Group else it for key, it in self.items()}
        return [items[key] for key in range(len(items))] if items and set(items) == set(range(len(items))) else items


_Places = dict[tuple[str, tuple[int, ...] | None], tuple[int, int, int]]
"""The file, offset and length of each value, and of each chunk by its start."""


def _places(storage: Any, folder: Path, files: Files) -> _Places:
    places: _Places = {}
    numbers: dict[str, tuple[int, int]] = {}
    for index, info in storage.items():
        key, start, name = index.state["fqn"], index.state.get("offset"), info.state["relative_path"]
        if type(key) is not str or type(name) is not str:
            raise damaged("the name of an entry or a file is no text")
        if info.state.get("transform_descriptors"):
            raise Error("unsupported", "its chunks are compressed or encrypted: save it again without an extension")
        if name not in numbers:
            file = files.add(within(folder, name))
            numbers[name] = file, files.size(file)
        file, size = numbers[name]
        offset, length = sizes((info.state["offset"], info.state["length"]))
        if offset + length > size:
            raise damaged(f"it is cut short: it has {size} bytes, and {key} needs {offset + length}", files.path(file))
        places[key, None if start is None else sizes(start)] = file, offset, length
    return places


def _tensor(key: str, tensor: dict[str, Any], places: _Places) -> Unread:
    chunks = []
    for start, shape in ((sizes(it.state["offsets"]), sizes(it.state["sizes"])) for it in tensor["chunks"]):
        if 0 not in shape:
            if (key, start) not in places:
                raise damaged(f"it does not say where the chunk of {key!a} at {list(start)} is")
            chunks.append(Chunk(start, shape, *places[key, start]))
    properties = tensor["properties"].state
    dtype = dtype_in(properties["dtype"] if isinstance(properties, dict) else properties[0])
    return chunked(key, sizes(tensor["size"]), dtype, chunks)


def _hugging_face_tree(shards: list[Path], files: Files) -> dict[str, Any]:
    """Nothing records a tensor's whole shape, so it ends where its last piece does."""
    chunks: dict[str, dict[tuple[int, ...], Chunk]] = defaultdict(dict)
    dtypes = {}
    for file in map(files.add, shards):
        for key, piece in safetensors_pieces(files, file, 0).items():
            dtypes[key] = piece.dtype
            if 0 not in piece.shape or not chunks[key]:
                chunks[key][piece.start] = Chunk(piece.start, piece.shape, file, 0, files.size(file))
    tree = {}
    for key, by_start in chunks.items():
        ends = [[a + b for a, b in zip(it.start, it.shape, strict=True)] for it in by_start.values()]
        shape = tuple(map(max, zip(*ends, strict=True)))
        tree[key] = chunked(key, shape, dtypes[key], [it for it in by_start.values() if 0 not in it.shape])
    return tree
