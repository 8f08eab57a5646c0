"""A TensorFlow bundle, which DTensor writes too. TensorFlow reads a stored slice whole, and checks its checksum."""

from __future__ import annotations

import importlib
import itertools
import math
import os
import re
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import Error
from .._geometry import Box
from .bundle_index import read_table, slice_key
from .contents import Contents, Files, Skipped, Unread, damaged, optional_package, read_bytes, reading
from .decoded_chunks import DecodedTensors, relative
from .leaf_lists import is_stored_dtype, nested

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_WILDCARD = re.compile(r"[*?[\\]")
_VARIABLE = "/.ATTRIBUTES/VARIABLE_VALUE"


def contents(path: Path, files: Files) -> Contents:
    bundle = _Bundle(path, files)
    leaves: dict[str, Any] = {}
    for key in bundle.keys:
        name = _object_path(key) if _OBJECT_GRAPH in bundle.keys else key
        if name in leaves:
            raise Error("unsupported", f"two of its tensors would have the name {name!r}", str(path))
        leaves[name] = Skipped() if key == _OBJECT_GRAPH else bundle.leaf(key)
    return Contents(nested(leaves), is_flattened=True)


def _object_path(key: str) -> str:
    """tf.train.Checkpoint writes an attribute's "." as "..", and its "/" as ".S"."""
    return re.sub(r"\.([.S])", lambda it: "." if it[1] == "." else "/", key.removesuffix(_VARIABLE))


class _Reader:
    """TensorFlow's reader. Unlike its operations, it starts no runtime, and so takes no GPU."""

    def __init__(self, index: Path) -> None:
        self._tensorflow = optional_package("tensorflow", "tensorflow")
        self.path = index
        prefix = index.with_suffix("")
        if _WILDCARD.search(prefix.name):
            raise Error("unsupported", "TensorFlow takes its name for a pattern: rename its files", str(index))
        if _WILDCARD.search(str(prefix)):  # so the folder needs another name
            folder = os.open(prefix.parent, os.O_PATH)
            weakref.finalize(self, os.close, folder)
            prefix = Path(f"/proc/self/fd/{folder}", prefix.name)
        with self._errors():
            self._native = self._tensorflow.compat.v1.train.NewCheckpointReader(os.fsencode(prefix))

    def has(self, key: bytes) -> bool:
        return self._native.has_tensor(key)

    def get(self, key: bytes) -> Any:
        with self._errors():
            return self._native.get_tensor(key)

    @contextmanager
    def _errors(self) -> Iterator[None]:
        errors = self._tensorflow.errors
        try:
            yield
        except (errors.OpError, RuntimeError, UnicodeDecodeError) as raised:
            # A message that names a slice is not UTF-8, and so gets no further than its decoding.
            cause = raised.object.decode(errors="replace") if isinstance(raised, UnicodeDecodeError) else str(raised)
            raise damaged(f"TensorFlow cannot read it: {cause}", self.path) from raised


class _Bundle:
    """Checks all of the index before TensorFlow sees it, which ends the process on some malformed entries."""

    def __init__(self, path: Path, files: Files) -> None:
        self._dtypes = optional_package("tensorflow", "tensorflow").dtypes
        protos = importlib.import_module("tensorflow.core.protobuf.tensor_bundle_pb2")
        self._path, self._index, self._files = path, files.add(path), files
        with reading(path):
            table = read_table(read_bytes(files, self._index))
            shards = protos.BundleHeaderProto.FromString(table.pop(b"")).num_shards
            self._shards = [files.add(path.with_suffix(f".data-{it:05}-of-{shards:05}")) for it in range(shards)]
            self._entries = {key: protos.BundleEntryProto.FromString(it) for key, it in table.items()}
            self.keys = dict.fromkeys(key.decode() for key in table if not key.startswith(b"\0"))
            self._slices = {key: self._slices_of(key.encode()) for key in self.keys}
        self._reader = _Reader(path)
        # It passes over a block whose checksum is wrong.
        if lost := [key for key in table if not self._reader.has(key)]:
            raise damaged(f"its entry for {lost[0]!r} is damaged", path)

    def leaf(self, key: str) -> Any:
        entry = self._entries[key.encode()]
        dtype = self._dtype_of(entry)
        if dtype == "string" and not entry.slices:
            return np.asarray(self._reader.get(key.encode()), object).tolist()
        if not is_stored_dtype(dtype):
            return Skipped()
        shape = _shape_of(entry)
        return Unread(shape, dtype, (self._index, key, shape, dtype, self._slices[key]))

    def _dtype_of(self, entry: Any) -> str:
        return self._dtypes.as_dtype(entry.dtype).name

    def _slices_of(self, key: bytes) -> list[tuple[bytes, tuple[int, ...], tuple[int, ...]]]:
        """The key, the start and the shape of each. They cover the tensor, and lie within their files."""
        whole = self._entries[key]
        shape = _shape_of(whole)
        stored = {} if whole.slices else {key: Box.whole(shape)}
        for it in whole.slices:
            extents = [(extent.start, extent.length if extent.HasField("length") else -1) for extent in it.extent]
            lengths = [size if length == -1 else length for (_, length), size in zip(extents, shape, strict=True)]
            stored[slice_key(key, extents)] = Box((start for start, _ in extents), lengths)
        for stored_key, box in stored.items():
            entry = self._entries.get(stored_key)
            is_inside = all(0 <= it.start <= it.stop <= size for it, size in zip(box.index, shape, strict=True))
            if not is_inside or entry is None or (entry.dtype, _shape_of(entry)) != (whole.dtype, box.shape):
                raise damaged(f"a slice of {key.decode()} is missing, or does not fit", self._path)
            self._require_bytes(entry, key.decode())
        if (count := sum(box.size for box in stored.values())) != math.prod(shape):
            raise damaged(f"the slices of {key.decode()} hold {count} of its {math.prod(shape)} elements", self._path)
        return [(stored_key, box.start, box.shape) for stored_key, box in stored.items() if box.size > 0]

    def _require_bytes(self, entry: Any, name: str) -> None:
        dtype, count = self._dtype_of(entry), math.prod(_shape_of(entry))
        fits = entry.size == count * _core.dtype_width(dtype) if is_stored_dtype(dtype) else entry.size >= count
        if not fits or entry.offset < 0 or not 0 <= entry.shard_id < len(self._shards):
            raise damaged(f"the place of {name} does not fit its shape", self._path)
        file = self._shards[entry.shard_id]
        if entry.offset + entry.size > self._files.size(file):
            raise damaged(f"it ends before {name} does", self._files.path(file))


def _shape_of(entry: Any) -> tuple[int, ...]:
    shape = tuple(it.size for it in entry.shape.dim)
    if entry.shape.unknown_rank or len(shape) > 254 or min(shape, default=0) < 0:
        raise ValueError(f"a tensor has the shape {list(shape)}")
    return shape


class _SlicedTensor:
    """Slices need not form a grid, so its chunks are the cells that all their edges make."""

    def __init__(self, reader: _Reader, place: Any) -> None:
        _, self._name, shape, dtype, slices = place
        self._reader = reader
        self._slices = {key: Box(start, lengths) for key, start, lengths in slices}
        self.shape: Sequence[int] = shape
        edges = [{0} for _ in shape]
        for box, dimension in itertools.product(self._slices.values(), range(len(shape))):
            edges[dimension] |= {box.index[dimension].start, box.index[dimension].stop % shape[dimension]}
        self.chunk_starts: Sequence[Sequence[int]] = [sorted(it) for it in edges]
        self.chunk_bytes: int = max(it.size for it in self._slices.values()) * _core.dtype_width(dtype)

    def decode(self, boxes: Sequence[Box]) -> list[NDArray[Any]]:
        return [self._decode(box) for box in boxes]

    def _decode(self, box: Box) -> NDArray[Any]:
        for key, stored in self._slices.items():
            part = relative(box, stored)
            if all(0 <= start < size for start, size in zip(part.start, stored.shape, strict=True)):
                data = np.asarray(self._reader.get(key))
                return data if box == stored else data[part.index].copy()
        raise damaged(f"no slice of {self._name} has the element {list(box.start)}", self._reader.path)


class Tensors(DecodedTensors):
    def __init__(self) -> None:
        super().__init__()
        self._reader: _Reader | None = None

    def open(self, place: Any, files: Files) -> _SlicedTensor:
        self._reader = self._reader or _Reader(Path(files.path(place[0])))
        return _SlicedTensor(self._reader, place)
