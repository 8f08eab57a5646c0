"""The chunks of a DCP tensor. Each is a `torch.save` file within a larger file, or an entry of safetensors there.

Only a chunk's own header says where its bytes are and in what order, so the rank that needs the chunk reads that.
"""

from __future__ import annotations

import functools
import itertools
import json
import struct
import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import Error
from .._geometry import Shape
from . import torch_save
from .contents import Files, Unread, damaged, read_bytes, reading
from .torch_tensors import View, dense_strides, read_view, sizes

ChunkBox = tuple[Shape, Shape]
"""A chunk's start and shape."""
PLACE = struct.Struct("<3q")
"""The file, offset and length of a chunk or a value."""

_MOST_SPLIT_DIMENSIONS = 8
_MOST_HEADER_BYTES = 100_000_000
_MOST_KEPT_HEADERS = 100_000


class Header(NamedTuple):
    """What a chunk says of itself."""

    start: Shape | None
    shape: Shape
    dtype: str
    place: Any
    """For `read_view`."""


def chunked(key: str, shape: Shape, dtype: str, boxes: tuple[ChunkBox, ...], places: Iterable[bytes]) -> Unread:
    """None of `boxes` is empty. Every rank gets their table, so it is compressed."""
    if fault := _fault_in_tiling(shape, boxes):
        raise damaged(f"the chunk of {key!a} {fault}")
    starts_and_shapes = np.array(boxes, "<i8").reshape(len(boxes), 2 * len(shape))
    table = np.hstack([starts_and_shapes, np.frombuffer(b"".join(places), "<i8").reshape(len(boxes), 3)])
    return Unread(shape, dtype, {"key": key, "dtype": dtype, "chunks": zlib.compress(table.tobytes(), 1)}, "torch")


@functools.lru_cache(maxsize=16)
def _fault_in_tiling(shape: Shape, boxes: tuple[ChunkBox, ...]) -> str | None:
    """A box is the sum of the orthants at its corners, with alternating signs. Those of a tiling leave only one."""
    orthants = Counter({(0,) * len(shape): 0 if 0 in shape else -1})
    for start, lengths in boxes:
        sides = [(first, first + size, whole) for first, size, whole in zip(start, lengths, shape, strict=True)]
        if any(end > whole for _, end, whole in sides):
            return f"at {list(start)} lies outside its shape {list(shape)}"
        if sum(end < whole for _, end, whole in sides) > _MOST_SPLIT_DIMENSIONS:
            raise Error("unsupported", f"a tensor is split along more than {_MOST_SPLIT_DIMENSIONS} dimensions")
        for corner in itertools.product(*((first, end) if end < whole else (first,) for first, end, whole in sides)):
            orthants[corner] += (-1) ** sum(a != b for a, b in zip(corner, start, strict=True))
    wrong = min((corner for corner, count in orthants.items() if count), default=None)
    if wrong is None:
        return None
    return f"at {list(wrong)} {'is missing' if orthants[wrong] < 0 else 'overlaps another'}"


def safetensors_headers(files: Files, file: int, offset: int) -> dict[str, Header]:
    with reading(files.path(file)):
        header_bytes = int.from_bytes(read_bytes(files, file, offset, 8), "little")
        if header_bytes > _MOST_HEADER_BYTES:
            raise damaged(f"neither a torch.save file nor safetensors starts at its byte {offset}")
        header, data = read_bytes(files, file, offset + 8, header_bytes), offset + 8 + header_bytes
        attributes, entries = _core.safetensors_header(header, files.size(file) - data)
        sharding = json.loads(attributes["DCP_SHARDING_INFO"])
        return {
            key: Header(
                sizes(sharding[key]["saved_offsets"]), (*shape,), dtype, (file, data + at, dense_strides(shape))
            )
            for key, shape, dtype, at in entries
        }


class ChunkReader:
    """For any number of threads. Two may read one header at once, which does no harm."""

    def __init__(self) -> None:
        self._headers: dict[tuple[int, int], Header | dict[str, Header]] = {}
        self._kept = 0

    def read(self, place: Any, start: Sequence[int], out: NDArray[Any], files: Files) -> None:
        if not isinstance(place, dict):  # a tensor within a pickled value
            read_view(place, start, out, files)
            return
        ndim = out.ndim
        table = np.frombuffer(zlib.decompress(place["chunks"]), "<i8").reshape(-1, 2 * ndim + 3)
        begins, ends = table[:, :ndim], table[:, :ndim] + table[:, ndim:-3]
        overlaps = ((begins < np.add(start, out.shape)) & (ends > start)).all(axis=1)
        for *box, file, offset, length in table[overlaps].tolist():
            begin, shape = tuple(box[:ndim]), tuple(box[ndim:])
            sides = [(first - at, first + size - at) for at, first, size in zip(start, begin, shape, strict=True)]
            part = out[tuple(slice(max(0, low), high) for low, high in sides) or ...]
            header = self._header(place["key"], file, offset, length, files)
            if header is None or header[:3] != (header.start and begin, shape, place["dtype"]):
                raise damaged(f"what it has at byte {offset} is not the chunk at {list(begin)}", files.path(file))
            read_view(header.place, [max(0, -low) for low, _ in sides], part, files)

    def _header(self, key: str, file: int, offset: int, length: int, files: Files) -> Header | None:
        if (found := self._headers.get((file, offset))) is None:
            found = _read_headers(files, file, offset, length)
            if self._kept > _MOST_KEPT_HEADERS:
                self._headers, self._kept = {}, 0
            self._headers[file, offset] = found
            self._kept += len(found) if isinstance(found, dict) else 1
        return found.get(key) if isinstance(found, dict) else found


def _read_headers(files: Files, file: int, offset: int, length: int) -> Header | dict[str, Header]:
    """All the chunks in one file of safetensors have the same offset."""
    if read_bytes(files, file, offset, len(torch_save.ZIP_START)) != torch_save.ZIP_START:
        return safetensors_headers(files, file, offset)
    view = torch_save.load(files, file, offset, length)
    return Header(None, view.shape, view.dtype, view.unread().place) if type(view) is View else {}
