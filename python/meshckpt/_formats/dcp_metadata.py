"""Lists what one DCP folder holds, from its `.metadata`, or for Hugging Face shards from their headers."""

from __future__ import annotations

import io
from collections import defaultdict
from pathlib import Path
from typing import Any

from .._errors import Error
from . import pickles, torch_save
from .contents import Files, Unread, damaged, reading, within
from .dcp_chunks import PLACE, ChunkBox, chunked, safetensors_headers
from .file_part import FilePart
from .leaf_lists import Branch
from .pickle_names import NAMES, checked
from .pickles import Instance, StandIn
from .torch_tensors import dtype_in, sizes


def dcp_tree(folder: Path, files: Files) -> dict[str, Any]:
    if not (folder / ".metadata").exists() and (shards := sorted(folder.glob("shard-*-model-*.safetensors"))):
        return _hugging_face_tree(shards, files)
    return described_tree(load_metadata(folder, files), folder, files)


def load_metadata(folder: Path, files: Files) -> dict[str, Any]:
    file = files.add(folder / ".metadata")
    stream = io.BufferedReader(FilePart(files, file, 0, files.size(file)), 1 << 20)
    with reading(folder / ".metadata"):
        return pickles.load_large(stream, files.size(file), NAMES | _ChunkRecords(folder, files).stand_ins()).state


class _ChunkRecords:
    """A large job has millions of chunks, and each has three records. These make them small as they are read."""

    def __init__(self, folder: Path, files: Files) -> None:
        self._folder = folder
        self._files = files
        self._numbers: dict[str, tuple[int, int]] = {}
        self._shared: dict[Any, Any] = {}

    def stand_ins(self) -> dict[str, StandIn]:
        finishes = {
            "metadata.ChunkStorageMetadata": self._box,
            "metadata.MetadataIndex": self._index,
            "filesystem._StorageInfo": self._place,
        }
        return {f"torch.distributed.checkpoint.{name}": StandIn(name, finish=it) for name, it in finishes.items()}

    def _once(self, value: Any) -> Any:
        return self._shared.setdefault(value, value)

    def _box(self, record: Instance) -> Any:
        return self._once((sizes(record.state["offsets"]), sizes(record.state["sizes"])))

    def _index(self, record: Instance) -> Any:
        """The entry's key, and the chunk's start, or None for a value."""
        start = record.state.get("offset")
        return self._once(checked(record.state["fqn"], str)), None if start is None else self._once(sizes(start))

    def _place(self, record: Instance) -> bytes:
        if record.state.get("transform_descriptors"):
            raise Error("unsupported", "its chunks are compressed or encrypted: save it again without an extension")
        if (name := checked(record.state["relative_path"], str)) not in self._numbers:
            file = self._files.add(within(self._folder, name))
            self._numbers[name] = file, self._files.size(file)
        file, size = self._numbers[name]
        offset, length = sizes((record.state["offset"], record.state["length"]))
        if offset + length > size:
            raise damaged(f"it is cut short: it has {size} bytes, and needs {offset + length}", self._files.path(file))
        return PLACE.pack(file, offset, length)


def described_tree(metadata: dict[str, Any], folder: Path, files: Files) -> dict[str, Any]:
    with reading(folder / ".metadata"):
        places = metadata["storage_data"]
        paths = metadata.get("planner_data") or {}
        root = Branch()
        entries = metadata["state_dict_metadata"]
        for key in (it for it in {**paths, **entries} if it in entries):  # the paths have the order of the state
            entry = entries[key]
            is_tensor = entry.of.name.endswith(".TensorStorageMetadata")
            if not is_tensor and (key, None) not in places:
                raise damaged(f"it does not say where {key!a} is")
            leaf = (
                _tensor(key, entry.state, places)
                if is_tensor
                else torch_save.load(files, *PLACE.unpack(places[key, None]))
            )
            root.put(paths.get(key, (key,)), leaf)
        return root.contents()


def _tensor(key: str, tensor: dict[str, Any], places: dict[Any, bytes]) -> Unread:
    boxes = tuple((sizes(start), sizes(shape)) for start, shape in tensor["chunks"] if 0 not in shape)
    for start, _ in boxes:
        if (key, start) not in places:
            raise damaged(f"it does not say where the chunk of {key!a} at {list(start)} is")
    properties = tensor["properties"].state
    dtype = dtype_in(properties["dtype"] if isinstance(properties, dict) else properties[0])
    return chunked(key, sizes(tensor["size"]), dtype, boxes, [places[key, start] for start, _ in boxes])


def _hugging_face_tree(shards: list[Path], files: Files) -> dict[str, Any]:
    """Nothing records a tensor's whole shape, so it ends where its last piece does."""
    places: dict[str, dict[ChunkBox, bytes]] = defaultdict(dict)
    dtypes = {}
    for file in map(files.add, shards):
        for key, header in safetensors_headers(files, file, 0).items():
            dtypes[key] = header.dtype
            if 0 not in header.shape or not places[key]:
                places[key][header.start or (), header.shape] = PLACE.pack(file, 0, files.size(file))
    tree = {}
    for key, by_box in places.items():
        ends = [[first + size for first, size in zip(*box, strict=True)] for box in by_box]
        filled = {box: it for box, it in by_box.items() if 0 not in box[1]}
        tree[key] = chunked(key, tuple(map(max, zip(*ends, strict=True))), dtypes[key], tuple(filled), filled.values())
    return tree
