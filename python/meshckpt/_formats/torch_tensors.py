"""A tensor in a pickle of torch's: a strided view of a storage, whose bytes lie elsewhere in the file."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import Error
from .._objects.values import Packed
from .contents import Files, Unread, damaged

_DTYPE_OF_STORAGE = {
    "BFloat16": "bfloat16",
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "ComplexDouble": "complex128",
    "ComplexFloat": "complex64",
    "Double": "float64",
    "Float": "float32",
    "Half": "float16",
    "Int": "int32",
    "Long": "int64",
    "QInt32": "int32",
    "QInt8": "int8",
    "QUInt8": "uint8",
    "Short": "int16",
}
STORAGE_CLASSES = {
    "torch.storage.UntypedStorage": "uint8",
    **{f"{module}.{it}Storage": dtype for it, dtype in _DTYPE_OF_STORAGE.items() for module in ("torch", "torch.cuda")},
}
DTYPES = (
    *_DTYPE_OF_STORAGE.values(),
    *("uint16", "uint32", "uint64", "float4_e2m1fn_x2", "float8_e8m0fnu"),
    *(f"float8_{it}" for it in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")),
)

_BUFFER_BYTES = 8 << 20
_BYTES_WORTH_A_READ = 32 << 10
"""A gap that takes about as long to read as another call does."""


@dataclass(eq=False)
class Storage:
    dtype: str
    nbytes: int
    file: int
    offset: int = -1
    """In its file. The format before zip files says it only after the pickle."""


@dataclass(frozen=True, eq=False)
class View:
    storage: Storage
    dtype: str
    first: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def unread(self) -> Unread:
        offset = self.storage.offset + self.first * _core.dtype_width(self.dtype)
        return Unread(self.shape, self.dtype, (self.storage.file, offset, self.strides), "torch")


def sizes(numbers: Any) -> tuple[int, ...]:
    if type(numbers) not in (tuple, list) or not all(type(it) is int and 0 <= it < 2**63 for it in numbers):
        raise damaged("a size or an offset is no number from 0 to 2^63")
    return tuple(numbers)


def dtype_in(setting: Any) -> str:
    if not isinstance(setting, Packed) or setting.value[3] != "dtype":
        raise damaged("a tensor's dtype is none")
    return setting.value[4]


def tensor_of_storage(storage: Any, first: Any, shape: Any, strides: Any, *more: Any) -> View:
    """`more` says whether it needs a gradient, then gives its hooks and its flags."""
    return _view(storage, storage.dtype, first, shape, strides, *more[2:])


def tensor_of_dtype(storage: Any, first: Any, shape: Any, strides: Any, *more: Any) -> View:
    """The same, with a dtype before the flags."""
    return _view(storage, dtype_in(more[2]), first, shape, strides, *more[3:])


def _view(storage: Any, dtype: str, first: Any, shape: Any, strides: Any, flags: Any = None) -> View:
    if type(storage) is not Storage:
        raise damaged("a tensor has no storage")
    if flags:
        raise Error("unsupported", "it has a lazily conjugated or negated tensor: save what resolve_conj() gives")
    view = View(storage, dtype, sizes([first])[0], sizes(shape), sizes(strides))
    needed = (view.first + _extent(view.shape, view.strides)) * _core.dtype_width(dtype)
    if 0 not in view.shape and needed > storage.nbytes:
        raise damaged(f"a tensor needs {needed} bytes of a storage that has {storage.nbytes}")
    return view


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def read_view(place: Any, start: Sequence[int], out: NDArray[Any], files: Files) -> None:
    """`place` is a file, an offset, and strides in elements. `out` need not be dense."""
    file, offset, strides = place
    offset += out.itemsize * sum(index * stride for index, stride in zip(start, strides, strict=True))
    steps = [stride * out.itemsize if size > 1 else 0 for size, stride in zip(out.shape, strides, strict=True)]
    _read_steps(files, file, offset, steps, out)


def _read_steps(files: Files, file: int, offset: int, steps: list[int], out: NDArray[Any]) -> None:
    is_alike = all(size == 1 or a == b for size, a, b in zip(out.shape, steps, out.strides, strict=True))
    if is_alike and out.flags.c_contiguous:
        files.read(file, offset, out.reshape(-1).view(np.uint8))
        return
    span = _extent(out.shape, steps) - 1 + out.itemsize
    axis = max(range(out.ndim), key=lambda it: steps[it] if out.shape[it] > 1 else -1)
    step, size = steps[axis], out.shape[axis]
    gap = step - (span - step * (size - 1))
    if span <= _BUFFER_BYTES and gap <= _BYTES_WORTH_A_READ:
        buffer = np.empty(span, np.uint8)
        files.read(file, offset, buffer)
        whole = f"u{out.itemsize}" if out.itemsize <= 8 else out.dtype  # NumPy copies numbers faster than raw bytes
        out.view(whole)[...] = np.ndarray(out.shape, whole, buffer, strides=steps)
        return
    count = 1 if gap > _BYTES_WORTH_A_READ else max(1, min(size // 2, _BUFFER_BYTES // step))
    for first in range(0, size, count):
        _read_steps(
            files, file, offset + first * step, steps, out[(*[slice(None)] * axis, slice(first, first + count))]
        )


def _extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))
