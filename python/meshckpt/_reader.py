"""Looking into a checkpoint from one process, such as a notebook. It needs no MPI."""

from __future__ import annotations

import math
import operator
import os
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._errors import Error, concerning
from ._geometry import Box, Shape
from ._objects.arrays import numpy_dtype, raw_bytes
from ._objects.unpacking import Unpacker, unpack_bytes

PathLike = str | os.PathLike[str]

STRUCTURE = "python.structure"
"""The annotation, or without tensors the value, that describes the saved state. No list of a `Reader` has it."""
_READ_BYTES = 64 << 20
"""The most that is read at once, so that a stepped slice needs little memory and Ctrl-C is heard."""


@dataclass(frozen=True)
class Metadata:
    """What a source says about itself. Other sources than checkpoints have at most attributes, a step and metrics."""

    format_version: int
    step: int | None
    time: datetime
    ranks: int
    metrics: dict[str, float]
    attributes: dict[str, str]


class _LockedReader:
    def __init__(self, native: _core.Reader) -> None:
        self.native = native
        self.lock = threading.Lock()  # it is for one thread at a time, and releases the GIL


@dataclass(frozen=True, eq=False)
class StoredTensor:
    """A stored tensor. Indexing it with integers and slices reads that part, verified, as a NumPy array."""

    name: str
    shape: Shape
    dtype_name: str
    original_dtype_name: str
    """The dtype that it had in memory, which differs after `Tensor.stored_as`."""
    nbytes: int
    annotations: dict[str, str]
    _locked: _LockedReader = field(repr=False)

    @property
    def dtype(self) -> np.dtype[Any]:
        """bfloat16 and the narrower types are those of `ml_dtypes`. Packed pairs of fp4 are uint8."""
        with concerning(self.name):
            return numpy_dtype(self.dtype_name)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of a scalar tensor")
        return self.shape[0]

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def __getitem__(self, key: Any) -> Any:
        keys = key if isinstance(key, tuple) else (key,)
        picks = [_pick(it, size) for it, size in zip(_one_per_dimension(keys, self.ndim), self.shape, strict=True)]
        ranges = [it if isinstance(it, range) else range(it, it + 1) for it in picks]
        out = np.empty([len(it) for it in ranges], self.dtype)
        if out.size > 0:
            self._fill(out, ranges)
        squeezed = tuple(slice(None) if isinstance(it, range) else 0 for it in picks)
        return out[(*squeezed, ...) if any(it is ... for it in keys) else squeezed]

    def _fill(self, out: NDArray[Any], ranges: list[range]) -> None:
        """Reads the box around `ranges`, some rows at a time."""
        if not ranges:
            self._read(Box((), ()), out)
            return
        row_bytes = out.itemsize * math.prod(abs(it[-1] - it[0]) + 1 for it in ranges[1:])
        rows = max(1, _READ_BYTES // (row_bytes * abs(ranges[0].step)))
        for first in range(0, len(out), rows):
            part = [ranges[0][first : first + rows], *ranges[1:]]
            box = Box([min(it[0], it[-1]) for it in part], [abs(it[-1] - it[0]) + 1 for it in part])
            if all(it.step == 1 for it in part):
                self._read(box, out[first : first + rows])
            else:
                around = self._read(box, np.empty(box.shape, out.dtype))
                out[first : first + rows] = around[tuple(slice(None, None, it.step) for it in part)]

    def _read(self, box: Box, out: NDArray[Any]) -> NDArray[Any]:
        with self._locked.lock:
            self._locked.native.read(self.name, box.start, box.shape, raw_bytes(out))
        return out


def _one_per_dimension(keys: tuple[Any, ...], ndim: int) -> list[Any]:
    given = [key for key in keys if key is not ...]
    if len(given) > ndim or len(keys) - len(given) > 1:
        raise IndexError(f"too many indices for a tensor of {ndim} dimensions")
    gap = next((position for position, key in enumerate(keys) if key is ...), len(given))
    return [*given[:gap], *[slice(None)] * (ndim - len(given)), *given[gap:]]


def _pick(key: Any, size: int) -> range | int:
    if isinstance(key, slice):
        return range(size)[key]
    if isinstance(key, bool) or not isinstance(key, int | np.integer):
        raise TypeError(f"a stored tensor is indexed with integers, slices and ..., not with a {type(key).__name__}")
    if not -size <= key < size:
        raise IndexError(f"index {key} is out of bounds for a dimension of size {size}")
    return operator.index(key) % size


class _Missing(Error, KeyError):
    """Also a `KeyError`, as a mapping promises."""


class Reader(Mapping[str, Any]):
    """What `open` returns. It maps each name to its entry.

    A tensor is a `StoredTensor`, and a value is itself. Per-rank state is a dict by rank, and a feed's a dict by feed.
    """

    def __init__(self, native: _core.Reader) -> None:
        self._locked = _LockedReader(native)
        version, step, time, ranks, metrics, attributes = native.metadata()
        self.metadata = Metadata(version, step, datetime.fromtimestamp(time, timezone.utc), ranks, metrics, attributes)
        self.tensors = {
            name: StoredTensor(name, tuple(shape), dtype, original, size, notes, self._locked)
            for name, shape, dtype, original, size, notes in native.tensors()
        }
        self._structure = max((it.annotations.pop(STRUCTURE, "") for it in self.tensors.values()), default="")
        self.value_names = native.value_names()
        self._structure_is_value = not self.tensors and STRUCTURE in self.value_names
        if self._structure_is_value:
            self.value_names.remove(STRUCTURE)
            self._structure = native.value(STRUCTURE)
        self.per_rank_names = native.per_rank_names()
        self.feed_names = native.feed_names()
        self.skipped = native.skipped()
        """What an HDF5 file or another library's checkpoint holds that cannot be read as an entry."""
        self._blob_readers = {
            **dict.fromkeys(self.per_rank_names, native.per_rank),
            **dict.fromkeys(self.feed_names, native.feeds),
        }
        self._names = {*self.tensors, *self.value_names, *self._blob_readers}

    def __getitem__(self, name: str) -> Any:
        if name in self.tensors:
            return self.tensors[name]
        if name not in self._names:
            raise self._missing(name)
        unpack = Unpacker(in_place=False).unpack
        with self._locked.lock, concerning(name):
            if name in self._blob_readers:
                return {key: unpack(unpack_bytes(data)) for key, data in self._blob_readers[name](name).items()}
            return unpack(self._locked.native.value(name))

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._names))

    def __len__(self) -> int:
        return len(self._names)

    def __repr__(self) -> str:
        step = "" if self.metadata.step is None else f"step {self.metadata.step}, "
        return f"<meshckpt.Reader: {step}{len(self.tensors)} tensors, {len(self) - len(self.tensors)} other entries>"

    def _missing(self, name: object) -> Error:
        import difflib

        closest = difflib.get_close_matches(str(name), self._names, n=1)
        return _Missing("not_found", "no such entry" + "".join(f" (closest: {it})" for it in closest), str(name))


def open(path: PathLike) -> Reader:
    """Local. Reads the metadata of anything that `restore` takes, and no tensor data."""
    return Reader(_core.Reader.open(os.fsdecode(path)))
