"""Adapters written in Python, and the bridges through which the engine calls them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core
from ._errors import Error
from ._geometry import Box, Shape, Slice
from ._objects.arrays import from_raw_bytes, raw_bytes, to_host
from ._reader import Reader

_SliceFields = tuple[Sequence[int], Sequence[int], Sequence[int]]
_ArrayFields = tuple[str, Sequence[int], NDArray[np.uint8]]


class RestoreInput(NamedTuple):
    """A part of a stored tensor: a `Slice`, a `shape_and_slice` string, or by default all of it."""

    key: str
    slice: Slice | str = ""


class ReshardCallback:
    """Makes one tensor of the state from stored tensors, a slice at a time.

    Its methods are local, and may be called many times on sub-slices of what the rank holds, never on an empty one.
    What they raise fails the restore on all ranks.
    """

    def object_name(self) -> str | None:
        """The name in the state, if it is not the name that the adapter was asked with."""
        return None

    def update_restore_inputs(self, key: str, slice: Slice) -> Sequence[tuple[str, Slice | str]]:
        """What to read for `slice` of the state's tensor. `key` is the name that the adapter was asked with."""
        return [RestoreInput(key, slice)]

    def reshard(self, values: list[NDArray[Any]], slice: Slice) -> ArrayLike:
        """`slice` of the state's tensor, of shape `slice.box.shape`, from one NumPy array for each of those inputs."""
        if len(values) != 1:
            raise Error("invalid_argument", f"a callback that reads {len(values)} inputs must override reshard")
        return values[0]


class CheckpointAdapter(ABC):
    """Says which tensors of the state need a `ReshardCallback`. Pass it in the `adapters` of a restore.

    It is asked with each tensor name of the state, then with each stored name that no rank has claimed.
    """

    def is_applicable(self, checkpoint: Reader) -> bool:
        """If false, the restore goes on without this adapter."""
        return True

    def create_from_checkpoint(self, checkpoint: Reader) -> Adapter:
        """The adapter to use for `checkpoint`, for one that depends on what is stored."""
        return self

    @abstractmethod
    def get_reshard_callback(self, name: str) -> ReshardCallback | None:
        """None if `name` needs none."""

    def maybe_reshard(self, name: str) -> tuple[str, ReshardCallback | None]:
        """The name in the state, and the callback, for `name`."""
        callback = self.get_reshard_callback(name)
        return (callback.object_name() if callback else None) or name, callback


Adapter = _core.Adapter | CheckpointAdapter


def native_adapter(adapter: Adapter) -> _core.Adapter:
    if isinstance(adapter, CheckpointAdapter):
        return _core.Adapter.custom(_AdapterBridge(adapter))
    if not isinstance(adapter, _core.Adapter):
        raise Error("invalid_argument", f"{adapter!r} is neither a CheckpointAdapter nor one of meshckpt.adapters")
    return adapter


class _AdapterBridge:
    def __init__(self, adapter: CheckpointAdapter) -> None:
        self._adapter = adapter

    def is_applicable(self, checkpoint: _core.Reader) -> bool:
        return bool(self._adapter.is_applicable(Reader(checkpoint)))

    def create(self, checkpoint: _core.Reader) -> _core.Adapter | None:
        created = self._adapter.create_from_checkpoint(Reader(checkpoint))
        return None if created in (self._adapter, None) else native_adapter(created)

    def callback(self, name: str) -> _CallbackBridge | None:
        callback = self._adapter.get_reshard_callback(name)
        return None if callback is None else _CallbackBridge(callback)


class _CallbackBridge:
    def __init__(self, callback: ReshardCallback) -> None:
        self._callback = callback

    def object_name(self) -> str | None:
        name = self._callback.object_name()
        return None if name is None else str(name)

    def inputs(self, key: str, fields: _SliceFields) -> list[tuple[str, Shape, Shape, Shape]]:
        inputs = []
        for stored_key, part in self._callback.update_restore_inputs(key, _slice_of(fields)):
            piece = Slice.parse(part) if isinstance(part, str) else part
            inputs.append((str(stored_key), piece.full_shape, piece.box.start, piece.box.shape))
        return inputs

    def reshard(self, values: list[_ArrayFields], fields: _SliceFields) -> _ArrayFields:
        arrays = [from_raw_bytes(data, dtype, shape) for dtype, shape, data in values]
        result = self._callback.reshard(arrays, _slice_of(fields))
        host = to_host(np.asarray(result) if isinstance(result, np.generic) else result)
        if host is None:
            raise Error("callback", f"reshard returned a {type(result).__name__}, not an array")
        return host.array.dtype.name, host.array.shape, raw_bytes(host.array)


def _slice_of(fields: _SliceFields) -> Slice:
    return Slice(fields[0], Box(fields[1], fields[2]))
