"""A `jax.Array` as pieces. Its buffers are immutable, so a restore reads into new host memory and hands that to JAX."""

from __future__ import annotations

import math
import zlib
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AbstractMesh, NamedSharding
from numpy.typing import NDArray

from .. import _core
from .._errors import Error, concerning
from .._geometry import Box
from .._objects.arrays import borrow_exported, borrow_numpy, from_raw_bytes
from .._state.nodes import NUMBERS, WEAK_TYPE, ArrayNode, Entries, Node, Outcome
from .._state.stored import Stored
from . import _keys

_NOT_EXPORTED = ("int4", "uint4", "float4_e2m1fn")
"""On a device, two of these share a byte."""
_ALIGNMENT = 64
"""JAX's CPU devices take memory that is aligned like this without a copy."""


def borrow_shard(shard: Any, dtype: str | None = None, on_any_gpu: bool = False) -> _core.Borrowed:
    """The export keeps the buffer from being donated or freed. What the engine cannot read goes through host memory."""
    device = next(iter(shard.devices()))
    on_cuda = device.platform == "gpu" and "cuda" in device.client.platform_version.lower()
    has_export = shard.dtype.name not in _NOT_EXPORTED
    if (
        on_cuda
        and has_export
        and (on_any_gpu or jax.local_device_count() == 1)
        and shard.sharding.memory_kind == "device"
    ):
        return borrow_exported(shard.block_until_ready(), dtype, writable=False)
    return borrow_numpy(np.asarray(shard), dtype, writable=False)


class JaxArrayNode(ArrayNode):
    def __init__(self, name: str, array: Any, in_open_region: bool) -> None:
        super().__init__(name, array)
        if in_open_region and (array.sharding is None or array.sharding.num_devices == 1):
            self.may_be_replaced, self.note = True, ("jax",)
        self._buffers: dict[Box, NDArray[Any]] = {}
        self._is_key = _keys.is_key(array)
        self._data = _keys.abstract_data(array) if self._is_key else array
        self._dtype = np.dtype(self._data.dtype).name
        if self._is_key:
            self.marks += (lambda tensor: tensor.annotated(_keys.NOTE, str(_keys.generator_of(array))),)
        self._plain: Node | None = None
        self._stored_weak = False

    def request(self, entries: Entries, stored: Stored) -> None:
        self._plain = self.request_as_plain(lambda: None, entries, stored)
        if self._plain:
            return
        info = stored.tensors.get(self.name)
        self._stored_weak = info is not None and WEAK_TYPE in info.annotations
        generator = info.annotations.get(_keys.NOTE) if info is not None and stored.wanted(self.name) else None
        if self._is_key and generator not in (None, wanted := str(_keys.generator_of(self.array))):
            raise Error("mismatch", f"stored keys of the generator {generator}, state has {wanted}", self.name)
        with concerning(self.name):
            self.add(entries, self._new_buffers(stored.adapted))

    def finish(self, outcome: Outcome) -> Any:
        if self._plain:
            return self._plain.finish(outcome)
        if self.name not in outcome.filled:
            return self.array
        with concerning(self.name):
            data = self._on_devices()
            self._buffers.clear()
            if self._stored_weak:
                return _weakly_typed(data)
            return jax.random.wrap_key_data(data, impl=_keys.generator_of(self.array)) if self._is_key else data

    def takes(self, value: Any) -> bool:
        return not self.array.shape and not self._is_key and isinstance(value, NUMBERS)

    def fits(self, stored: Stored) -> bool:
        return self.name in stored.tensors if self._is_key else super().fits(stored)

    def tensor(self, local: Any, entries: Entries) -> _core.Tensor:
        if not isinstance(self.array, jax.Array) or isinstance(self.array, jax.core.Tracer):
            raise Error("invalid_argument", "an abstract or traced array has no data to save")
        self._sharding()  # refuses a partial sum
        shards = {box: shard for box, shard in self._shards().items() if box.size > 0}
        on_any_gpu = next(iter(self.array.sharding.device_set)).platform == "gpu" and entries.mesh._takes_any_gpu()
        tensor = self._pieces({box: borrow_shard(shard, None, on_any_gpu) for box, shard in shards.items()})
        return tensor.annotated(WEAK_TYPE, "true") if getattr(self.array, "weak_type", False) else tensor

    def _new_buffers(self, adapted: bool) -> _core.Tensor:
        if jax.dtypes.canonicalize_dtype(self._data.dtype) != self._data.dtype:
            raise Error("invalid_argument", f"JAX would narrow {self._dtype}: set jax_enable_x64, or use a NumPy array")
        self._buffers = {box: _aligned_empty(box.shape, self._dtype) for box in set(self._boxes().values())}
        if adapted:  # an adapter may leave some elements as they are
            self._copy_present_values()
        return self._pieces({box: borrow_numpy(it, None, True) for box, it in self._buffers.items() if box.size > 0})

    def _copy_present_values(self) -> None:
        if isinstance(self.array, jax.Array) and not self.array.is_deleted():
            for box, shard in self._shards().items():
                self._buffers[box][...] = np.asarray(shard)
        else:
            for buffer in self._buffers.values():
                buffer.fill(0)

    def _shards(self) -> dict[Box, Any]:
        """One of each, where several local devices hold the same. The name chooses, so that all devices get work."""
        data = jax.random.key_data(self.array) if self._is_key else self.array
        twins: dict[Box, list[Any]] = {}
        for shard in data.addressable_shards:
            twins.setdefault(self._box(shard.index), []).append(shard.data)
        turn = zlib.crc32(ascii(self.name).encode())
        return {box: shards[turn % len(shards)] for box, shards in twins.items()}

    def _pieces(self, memory: dict[Box, _core.Borrowed]) -> _core.Tensor:
        return _core.Tensor.pieces(self._dtype, self._data.shape, [(box.start, it) for box, it in memory.items()])

    def _sharding(self) -> Any:
        """None for an array that is not tied to a device, which JAX is then free to move."""
        sharding = self.array.sharding
        if sharding is None or (not getattr(self.array, "committed", True) and len(sharding.device_set) == 1):
            return None
        if isinstance(sharding, NamedSharding):
            if getattr(sharding.spec, "unreduced", None):
                raise Error("invalid_argument", "the array is a pending partial sum: reshard it first")
            if isinstance(sharding.mesh, AbstractMesh):
                sharding = sharding.update(mesh=_mesh_in_use(sharding.mesh))
        return _keys.data_sharding(sharding, len(self._data.shape)) if self._is_key else sharding

    def _boxes(self) -> dict[Any, Box]:
        """By local device."""
        sharding, shape = self._sharding(), self._data.shape
        if sharding is None:
            return {None: Box.whole(shape)}
        return {device: self._box(index) for device, index in sharding.addressable_devices_indices_map(shape).items()}

    def _box(self, index: Sequence[slice]) -> Box:
        runs = [range(size)[part] for size, part in zip(self._data.shape, index, strict=True)]
        return Box([run.start for run in runs], [len(run) for run in runs])

    def _on_devices(self) -> Any:
        sharding = self._sharding()
        if sharding is None:
            return jax.device_put(self._buffers[Box.whole(self._data.shape)])
        return jax.make_array_from_callback(
            self._data.shape, sharding, lambda index: self._buffers[self._box(index)], dtype=self._data.dtype
        )


def _weakly_typed(array: Any) -> Any:
    """JAX has no public cast to a weak type, but an array that is updated keeps its own."""
    zero = array.dtype.type(0).item()
    if jax.dtypes.canonicalize_dtype(type(zero)) != array.dtype:
        return array

    def copy(it: Any) -> Any:
        return jax.lax.full(it.shape, zero, sharding=jax.typeof(it).sharding).at[...].set(it)

    return jax.jit(copy, out_shardings=array.sharding if array.committed else None)(array)


def _mesh_in_use(abstract: Any) -> Any:
    """`jax.eval_shape` gives shardings on an abstract mesh, which has no devices."""
    mesh = jax.sharding.get_mesh()
    if mesh.empty or mesh.shape != abstract.shape:
        raise Error(
            "invalid_argument", "the sharding's mesh is abstract: restore under jax.set_mesh, or give a real one"
        )
    return mesh


def _aligned_empty(shape: Sequence[int], dtype: str) -> NDArray[Any]:
    size = math.prod(shape) * _core.dtype_width(dtype)
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % _ALIGNMENT
    return from_raw_bytes(memory[start : start + size], dtype, shape)
