"""Reads boxes of arrays whose chunks another library decodes, each as a whole.

Reads come in row-major order and are much smaller than a chunk, so what was decoded is kept. Where the chunks that lie
side by side are too many to keep, each is cut into pieces of fewer rows, and is decoded once for each piece.
"""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .._errors import Error
from .._geometry import Box
from .contents import Files, read_bytes

KEPT_BYTES = 128 << 20
"""Or one chunk, if that is larger."""
_DECODED_AT_ONCE_BYTES = 16 << 20
_MOST_OPEN_ARRAYS = 64


class ChunkedArray(Protocol):
    shape: Sequence[int]
    chunk_starts: Sequence[Sequence[int]]
    """For each dimension, ascending from 0."""
    chunk_bytes: int
    """Of the largest."""

    def decode(self, boxes: Sequence[Box]) -> list[NDArray[Any]]:
        """Each box lies within one chunk."""


class DecodedTensors(ABC):
    """`Tensors` for places that start with the number of a listed file, and a name that is unique within that."""

    def __init__(self) -> None:
        self._arrays: OrderedDict[tuple[int, str], ChunkedArray] = OrderedDict()
        self._pieces: OrderedDict[tuple[tuple[int, str], Box], NDArray[Any]] = OrderedDict()
        self._kept_bytes = 0
        self._identities: dict[int, tuple[int, int] | None] = {}

    @abstractmethod
    def open(self, place: Any, files: Files) -> ChunkedArray: ...

    def read(self, place: Any, start: Sequence[int], out: NDArray[Any], files: Files) -> None:
        self._require_unchanged(place[0], files)
        key, array = (place[0], place[1]), self._opened(place, files)
        wanted, limit = Box(start, out.shape), max(KEPT_BYTES, array.chunk_bytes)
        pieces = _pieces_in(wanted, array, limit // out.itemsize)
        while batch := list(itertools.islice(pieces, max(1, _DECODED_AT_ONCE_BYTES // array.chunk_bytes))):
            lacking = [piece for piece in batch if not self._copy_kept(key, piece, wanted, out)]
            if lacking:
                self._keep_at_most(limit - sum(piece.size for piece in lacking) * out.itemsize)
                self._decode(key, array, lacking, wanted, out)

    def _opened(self, place: Any, files: Files) -> ChunkedArray:
        key = place[0], place[1]
        if key not in self._arrays:
            if len(self._arrays) == _MOST_OPEN_ARRAYS:
                self._arrays.popitem(last=False)
            self._arrays[key] = self.open(place, files)
        return self._arrays[key]

    def _copy_kept(self, key: tuple[int, str], piece: Box, wanted: Box, out: NDArray[Any]) -> bool:
        if (key, piece) not in self._pieces:
            return False
        data = self._pieces.pop((key, piece))
        self._kept_bytes -= data.nbytes
        self._use(key, piece, data, wanted, out)
        return True

    def _use(self, key: tuple[int, str], piece: Box, data: NDArray[Any], wanted: Box, out: NDArray[Any]) -> None:
        """Keeps the piece, unless its last element has now been read."""
        _copy_overlap(data, piece, out, wanted)
        if any(own.stop > read.stop for own, read in zip(piece.index, wanted.index, strict=True)):
            self._pieces[key, piece] = data
            self._kept_bytes += data.nbytes

    def _keep_at_most(self, count: int) -> None:
        while self._pieces and self._kept_bytes > count:
            self._kept_bytes -= self._pieces.popitem(last=False)[1].nbytes

    def _decode(
        self, key: tuple[int, str], array: ChunkedArray, pieces: Sequence[Box], wanted: Box, out: NDArray[Any]
    ) -> None:
        require_memory(array.chunk_bytes)
        for piece, data in zip(pieces, array.decode(pieces), strict=True):
            self._use(key, piece, data, wanted, out)

    def _require_unchanged(self, number: int, files: Files) -> None:
        """The other library opens files by name, and would go on with a checkpoint that took this one's place."""
        path = Path(files.path(number))
        identity = _identity(path)
        if number not in self._identities:
            read_bytes(files, number, 0, 1)
        first = self._identities.setdefault(number, identity)
        # Either sign alone may mislead: some FUSE clients number a file anew, and `touch` exists.
        if identity is None or first is None or (identity[0] != first[0] and identity[1] != first[1]):
            raise Error("not_found", "it was deleted or replaced after it was opened: open it again", str(path))


def require_memory(chunk_bytes: int) -> None:
    """TensorStore and TensorFlow end the process when an allocation fails, so NumPy tries it first."""
    try:
        np.empty(chunk_bytes, np.uint8)
    except (MemoryError, ValueError):
        raise Error("out_of_memory", f"it has a chunk of {chunk_bytes} bytes, which is decoded as a whole") from None


def relative(box: Box, outer: Box) -> Box:
    return Box((start - origin for start, origin in zip(box.start, outer.start, strict=True)), box.shape)


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _pieces_in(box: Box, array: ChunkedArray, most_elements: int) -> Iterator[Box]:
    """In row-major order. The pieces that share their rows have at most `most_elements` together."""
    cuts = []
    for dimension, (starts, span) in enumerate(zip(array.chunk_starts, box.index, strict=True)):
        most_rows = max(1, most_elements // math.prod(array.shape[dimension + 1 :]))
        cuts.append(list(_cuts(span, starts, array.shape[dimension], most_rows)))
    for ranges in itertools.product(*cuts):
        yield Box((it.start for it in ranges), map(len, ranges))


def _cuts(span: slice, chunk_starts: Sequence[int], size: int, most_rows: int) -> Iterator[range]:
    row = span.start
    while row < span.stop:
        following = bisect_right(chunk_starts, row)
        first = row - (row - chunk_starts[following - 1]) % most_rows
        row = min(first + most_rows, chunk_starts[following] if following < len(chunk_starts) else size)
        yield range(first, row)


def _copy_overlap(source: NDArray[Any], source_box: Box, target: NDArray[Any], target_box: Box) -> None:
    spans = [
        range(max(one.start, other.start), min(one.stop, other.stop))
        for one, other in zip(source_box.index, target_box.index, strict=True)
    ]
    overlap = Box((it.start for it in spans), map(len, spans))
    target[relative(overlap, target_box).index] = source.view(target.dtype)[relative(overlap, source_box).index]
