"""The chunks of a DCP tensor. Each is a `torch.save` file within a larger file, or an entry of safetensors there.

Only a chunk's own header says where its bytes are and in what order, so the rank that needs the chunk reads that.
"""

from __future__ import annotations

import itertools
import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import Error
from . import torch_save
from .contents import Files, Unread, damaged, read_bytes, reading
from .torch_tensors import View, dense_strides, read_view, sizes

_MOST_SPLIT_DIMENSIONS = 8
_MOST_HEADER_BYTES = 100_000_000
_MOST_KEPT_HEADERS = 4096


class Chunk(NamedTuple):
    start: tuple[int, ...]
    shape: tuple[int, ...]
    file: int
    offset: int
    length: int


class Piece(NamedTuple):
    """An entry of safetensors."""

    start: tuple[int, ...]
    shape: tuple[int, ...]
    dtype: str
    offset: int


def chunked(key: str, shape: tuple[int, ...], dtype: str, chunks: Sequence[Chunk]) -> Unread:
    """None of `chunks` is empty."""
    _require_tiling(key, shape, chunks)
    table = np.array([(*it.start, *it.shape, *it[2:]) for it in chunks], "<i8")
    return Unread(shape, dtype, {"key": key, "dtype": dtype, "chunks": table.tobytes()}, "torch")


def _require_tiling(key: str, shape: tuple[int, ...], chunks: Sequence[Chunk]) -> None:
    """A box is the sum of the orthants at its corners, with alternating signs. Those of a tiling leave only one."""
    orthants: Counter[tuple[int, ...]] = Counter()
    for chunk in chunks:
        sides = [(first, first + size, whole) for first, size, whole in zip(*chunk[:2], shape, strict=True)]
        if any(end > whole for _, end, whole in sides):
            raise damaged(f"a chunk of {key!a} lies outside its shape {list(shape)}")
        if sum(end < whole for _, end, whole in sides) > _MOST_SPLIT_DIMENSIONS:
            raise Error("unsupported", f"{key!a} is split along more than {_MOST_SPLIT_DIMENSIONS} dimensions")
        for corner in itertools.product(*((first, end) if end < whole else (first,) for first, end, whole in sides)):
            orthants[corner] += (-1) ** sum(a != b for a, b in zip(corner, chunk.start, strict=True))
    if 0 not in shape:
        orthants[(0,) * len(shape)] -= 1
    if wrong := min((corner for corner, count in orthants.items() if count), default=None):
        fault = "is missing" if orthants[wrong] < 0 else "overlaps another"
        raise damaged(f"the chunk of {key!a} at {list(wrong)} {fault}")
    if orthants[()]:
        raise damaged(f"the scalar {key!a} has {len(chunks)} chunks")


def safetensors_pieces(files: Files, file: int, offset: int) -> dict[str, Piece]:
    with reading(files.path(file)):
        header_bytes = int.from_bytes(read_bytes(files, file, offset, 8), "little")
        if header_bytes > _MOST_HEADER_BYTES:
            raise damaged(f"neither a torch.save file nor safetensors starts at its byte {offset}")
        header, data = read_bytes(files, file, offset + 8, header_bytes), offset + 8 + header_bytes
        attributes, entries = _core.safetensors_header(header, files.size(file) - data)
        sharding = json.loads(attributes["DCP_SHARDING_INFO"])
        return {
            key: Piece(sizes(sharding[key]["saved_offsets"]), tuple(shape), dtype, data + begin)
            for key, shape, dtype, begin in entries
        }


class ChunkReader:
    """For any number of threads. Two may read one header at once, which does no harm."""

    def __init__(self) -> None:
        self._views: dict[tuple[str, int, int], Any] = {}
        self._pieces: dict[tuple[int, int], dict[str, Piece]] = {}

    def read(self, place: Any, start: Sequence[int], out: NDArray[Any], files: Files) -> None:
        if not isinstance(place, dict):  # a tensor within a pickled value
            read_view(place, start, out, files)
            return
        ndim = out.ndim
        table = np.frombuffer(place["chunks"], "<i8").reshape(-1, 2 * ndim + 3)
        if len(table) > 1:
            begins, ends = table[:, :ndim], table[:, :ndim] + table[:, ndim:-3]
            table = table[((begins < np.add(start, out.shape)) & (ends > start)).all(axis=1)]
        for row in table.tolist():
            chunk = Chunk(tuple(row[:ndim]), tuple(row[ndim:-3]), *row[-3:])
            sides = list(zip(start, chunk.start, chunk.shape, strict=True))
            part = out[tuple(slice(max(0, first - at), first + size - at) for at, first, size in sides) or ...]
            view = self._view(place["key"], place["dtype"], chunk, files)
            read_view(view, [max(0, at - first) for at, first, _ in sides], part, files)

    def _view(self, key: str, dtype: str, chunk: Chunk, files: Files) -> Any:
        if (view := self._views.get((key, chunk.file, chunk.offset))) is None:
            view = _kept(
                self._views, _MOST_KEPT_HEADERS, (key, chunk.file, chunk.offset), self._header(key, chunk, files)
            )
        found_start, found, place = view
        if (found_start or chunk.start, found) != (chunk.start, (dtype, chunk.shape)):
            raise damaged(
                f"what it has at byte {chunk.offset} is not the chunk at {list(chunk.start)}", files.path(chunk.file)
            )
        return place

    def _header(self, key: str, chunk: Chunk, files: Files) -> Any:
        """The chunk's start if it records one, its dtype and shape, and its place."""
        where = chunk.file, chunk.offset
        if (pieces := self._pieces.get(where)) is None:
            if read_bytes(files, *where, len(torch_save.ZIP_START)) == torch_save.ZIP_START:
                view = torch_save.load(files, *where, chunk.length)
                return (None, (view.dtype, view.shape), view.unread().place) if type(view) is View else (None,) * 3
            pieces = _kept(self._pieces, 64, where, safetensors_pieces(files, *where))
        if (piece := pieces.get(key)) is None:
            return (None,) * 3
        return piece.start, (piece.dtype, piece.shape), (chunk.file, piece.offset, dense_strides(piece.shape))


def _kept(cache: dict[Any, Any], most: int, key: Any, value: Any) -> Any:
    if len(cache) >= most:
        cache.clear()
    cache[key] = value
    return value
