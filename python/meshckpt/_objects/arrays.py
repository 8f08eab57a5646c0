"""Arrays that lie wholly in this process: lending their memory, and copying them to and from bytes."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import Error
from .._frameworks import NAMES, HostArray, Span, framework_named, frameworks

_DLPACK_CUDA = (2, 13)
_DEFAULT_STREAM = 1
PACKED_FLOAT4 = "float4_e2m1fn_x2"
"""Only PyTorch has it. NumPy gets its bytes."""


def is_array(obj: Any) -> bool:
    if hasattr(type(obj), "__dlpack__"):
        return True
    try:
        memoryview(obj).release()
    except (TypeError, ValueError):
        return False
    return True


def numpy_dtype(name: str) -> np.dtype[Any]:
    """Raises for a dtype that meshckpt does not store, so a name from a checkpoint can make no other."""
    _core.dtype_width(name)
    if name == PACKED_FLOAT4:
        return np.dtype(np.uint8)
    if numpy_lacks(name):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


def dtype_name(dtype: Any) -> str:
    """Of a name, or a NumPy, PyTorch or JAX dtype."""
    if isinstance(dtype, str) or type(dtype).__module__ == "torch":
        return str(dtype).removeprefix("torch.")
    return np.dtype(dtype).name


def borrow(array: Any, dtype: str | None = None) -> _core.Borrowed:
    """The memory of `array`, not a copy. With `dtype`, its elements are taken as that type of the same width."""
    if isinstance(array, np.ndarray):
        return borrow_numpy(array, dtype, writable=True)
    for framework in frameworks():
        if (borrowed := framework.borrow(array, dtype)) is not None:
            return borrowed
    if not is_array(array):
        raise Error("invalid_argument", f"a {type(array).__name__} is not an array")
    return borrow_exported(array, dtype, writable=True)


def borrow_numpy(array: NDArray[Any], dtype: str | None, writable: bool) -> _core.Borrowed:
    _require_storable(array)
    own = array.dtype.name
    if numpy_lacks(own):  # neither protocol lets these through
        array = array.view(f"u{array.itemsize}")
    return _core.Borrowed(array, dtype or own, writable)


def borrow_exported(array: Any, dtype: str | None, writable: bool) -> _core.Borrowed:
    if hasattr(array, "__dlpack_device__") and array.__dlpack_device__()[0] in _DLPACK_CUDA:
        # The exporter makes this stream wait for the work that produces the array, and the engine waits for the stream.
        array = array.__dlpack__(stream=_DEFAULT_STREAM)
    return _core.Borrowed(array, dtype, writable)


def to_host(obj: Any) -> HostArray | None:
    """None if `obj` is not an array."""
    for framework in frameworks():
        if (host := framework.to_host(obj)) is not None:
            return host
    if not is_array(obj):
        return None
    array = _as_numpy(obj)
    _require_storable(array)
    return HostArray("numpy", array)


def from_host(stored: HostArray, like: Any, in_place: bool) -> Any:
    if stored.library in NAMES:
        return framework_named(stored.library).from_host(stored, like, in_place)
    if in_place and is_array(like) and not isinstance(like, bytes | np.generic):
        target = _as_numpy(like) if isinstance(like, np.ndarray) or not hasattr(like, "__dlpack__") else None
        if target is not None and target.flags.writeable and _same_type(target, stored.array):
            target[...] = stored.array
            return like
    return stored.array


def memory_of(array: Any) -> Hashable | None:
    """Equal for arrays that are the same elements of the same memory. None for one that a restore cannot fill."""
    if isinstance(array, np.ndarray):
        return (array.ctypes.data, array.shape, array.strides, array.dtype) if array.size else None
    return next((it for framework in frameworks() if (it := framework.memory_of(array)) is not None), None)


def span_of(array: Any) -> Span | None:
    if isinstance(array, np.ndarray):
        return Span.of(array.ctypes.data, array.shape, array.strides, array.itemsize)
    return next((it for framework in frameworks() if (it := framework.span_of(array)) is not None), None)


def raw_bytes(array: NDArray[Any]) -> NDArray[np.uint8]:
    """A view if `array` is dense and row-major, else a copy."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def from_raw_bytes(data: NDArray[np.uint8], dtype: str, shape: Sequence[int]) -> NDArray[Any]:
    return data.view(numpy_dtype(dtype)).reshape(shape)


def _as_numpy(array: Any) -> NDArray[Any]:
    if isinstance(array, np.ndarray):
        return array
    return np.from_dlpack(array) if hasattr(array, "__dlpack__") else np.asarray(memoryview(array))


def _same_type(a: NDArray[Any], b: NDArray[Any]) -> bool:
    return a.shape == b.shape and a.dtype == b.dtype


def numpy_lacks(dtype: str) -> bool:
    return dtype.startswith(("bfloat", "float8", "float4", "int4", "uint4"))


def _require_storable(array: NDArray[Any]) -> None:
    _core.dtype_width(array.dtype.name)
    if not array.dtype.isnative:
        raise Error("unsupported", "the array is big-endian: convert it with astype")
    if type(array) is not np.ndarray and hasattr(array, "mask"):
        raise Error("unsupported", "a masked array would lose its mask: store its data and its mask as two arrays")
