"""The nodes of tensors and DTensors whose memory is their elements."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from itertools import chain
from typing import Any

import torch

from .. import _core
from .._errors import Error
from .._objects.arrays import dtype_name
from .._state.nodes import ArrayNode, Entries
from .._state.remembered import Forms
from . import _local
from ._dtensor import Place, boxes_of, place_in

EXTRA_STATE = "_extra_state"
_NOWHERE = ((), ())


class TensorNode(ArrayNode):
    def local(self) -> Any:
        return _local.dense(self.array)

    def is_writable(self) -> bool:
        """Not if it is expanded, so that several elements have one address."""
        return self.array.layout is not torch.strided or all(
            stride or size < 2 for size, stride in zip(self.array.shape, self.array.stride(), strict=True)
        )

    def tensor(self, local: Any, entries: Entries) -> _core.Tensor:
        return lend(local, entries, _arrangement(local.dtype, local.shape, (), _NOWHERE, local.shape, local.stride()))


class DTensorNode(ArrayNode):
    def local(self) -> Any:
        return _local.dense(self.array._local_tensor)

    def tensor(self, local: Any, entries: Entries) -> _core.Tensor:
        tensor, mesh = self.array, self.array.device_mesh
        place = entries.known.get(id(mesh)) or entries.known.setdefault(id(mesh), place_in(mesh))
        arrangement = _arrangement(local.dtype, tensor.shape, tensor.placements, place, local.shape, local.stride())
        return lend(local, entries, arrangement)


def are_simple(names: Sequence[str], objects: Sequence[Any]) -> list[bool]:
    return [
        isinstance(it, torch.Tensor)
        and type(local := getattr(it, "_local_tensor", it)) in _local.PLAIN
        and local.layout is torch.strided
        and not (local.is_nested or local.is_conj() or local.is_neg() or name.endswith(EXTRA_STATE))
        for name, it in zip(names, objects, strict=True)
    ]


def forms_of(tensors: Sequence[Any]) -> Forms:
    """For simple tensors. Each property is read for all at once, which takes a third of the time."""
    parts = [getattr(it, "_local_tensor", it) for it in tensors]
    devices = list(map(torch.Tensor.get_device, parts))
    readers = (torch.Tensor.data_ptr, torch.Tensor.dim, operator.attrgetter("dtype"))
    description = [devices, [getattr(it, "_spec", None) for it in tensors], *(list(map(it, parts)) for it in readers)]
    # Flat, since thousands of tuples that stay alive would set off the garbage collector.
    description += (list(chain.from_iterable(map(it, parts))) for it in (torch.Tensor.size, torch.Tensor.stride))

    def synchronize() -> object:
        return [_local.borrow(it) for it in dict(zip(devices, parts, strict=True)).values() if not it.is_cpu]

    return Forms(description, list(map(torch.Tensor.untyped_storage, parts)), synchronize)


def lend(local: torch.Tensor, entries: Entries, arrangement: _core.Arrangement) -> _core.Tensor:
    """By its address, since an export takes longer than copying a small tensor does."""
    is_lazy = local.is_conj() or local.is_neg()
    if is_lazy and not entries.saving:
        raise Error("invalid_argument", "a conjugate or negated view cannot be restored into: resolve it first")
    if is_lazy:
        local = torch.empty_strided(local.shape, local.stride(), dtype=local.dtype, device=local.device).copy_(local)
    if not local.is_cpu and (is_lazy or local.device not in entries.known):
        # One export makes the engine wait for all the work that the device's current stream has so far.
        entries.known[local.device] = _local.borrow(local).dtype()
    return arrangement.at(local.data_ptr(), local.is_cuda, local.untyped_storage())


@functools.lru_cache(maxsize=8192)
def _arrangement(
    dtype: torch.dtype,
    shape: Sequence[int],
    placements: Sequence[Any],
    place: Place,
    local_shape: Sequence[int],
    strides: Sequence[int],
) -> _core.Arrangement:
    """It depends on no memory, so one serves all like tensors, in every save."""
    parts = [
        (start, extents, sum(index * stride for index, stride in zip(within, strides, strict=True)))
        for start, extents, within in boxes_of(shape, placements, place, local_shape)
    ]
    return _core.Arrangement(dtype_name(dtype), tuple(shape), strides if parts else (), parts)
