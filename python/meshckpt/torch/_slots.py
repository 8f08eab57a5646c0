"""The tensors that an optimizer keeps for a parameter, such as Adam's `exp_avg`."""

from __future__ import annotations

import hashlib
from typing import Any

import torch

from .._errors import Error
from .._objects.arrays import numpy_dtype
from .._reader import StoredTensor
from .._state.nodes import ArrayNode, Entries, Node, ValueNode
from .._tensor import whole_tensor
from ._dtensor import is_dtensor, local_of, sharded_tensor
from ._local import to_host
from ._parameters import Parameter

_SAMPLES = 256


def slot_node(name: str, slot: Any) -> Node:
    if not isinstance(slot, torch.Tensor):
        return ValueNode(name, slot)
    return ArrayNode(name, slot, lambda _: sharded_tensor(slot) if is_dtensor(slot) else whole_tensor(slot))


def new_slot(
    key: str, stored: StoredTensor, parameter: Parameter, stored_parameter: StoredTensor | None, entries: Entries
) -> torch.Tensor:
    """Zeros for a stored slot that the optimizer does not have yet: an adapter may leave some as they are.

    A slot that was stored with the shape or dtype of its parameter gets the parameter's present one. So the engine
    reports a changed model as a mismatch, or adapts and casts the slot along with it.
    """
    dtype = getattr(torch, numpy_dtype(stored.original_dtype_name).name)
    tensor = parameter.tensor
    if not stored.shape and (key == "step" or tensor is None or tensor.ndim > 0):
        return torch.zeros((), dtype=dtype, device="cpu")  # load_state_dict moves it where the optimizer wants it
    if tensor is None:
        if any(map(is_dtensor, entries.arrays.values())):
            raise Error(
                "invalid_argument",
                "a bare state dict does not say how its slots are sharded: put the optimizer itself in the state",
            )
        return torch.zeros(stored.shape, dtype=dtype, device="cpu")
    if stored_parameter is not None and stored_parameter.original_dtype_name == stored.original_dtype_name:
        dtype = tensor.dtype
    if stored.shape == tuple(tensor.shape) or (stored_parameter is not None and stored_parameter.shape == stored.shape):
        return torch.zeros_like(tensor.detach(), dtype=dtype)
    return tensor.detach().new_zeros(stored.shape, dtype=dtype)


def new_slot_like(other: StoredTensor, parameter: Parameter) -> torch.Tensor:
    """For a parameter that only an adapter can supply: a slot of the kind that `other` is for another parameter."""
    if not other.shape or parameter.tensor is None:
        return torch.zeros(other.shape, dtype=getattr(torch, numpy_dtype(other.original_dtype_name).name), device="cpu")
    return torch.zeros_like(parameter.tensor.detach())


def describe_slot(slot: Any, rank: int, ranks: int) -> str:
    """Text that is equal on all ranks only if the slot is one and the same tensor on all of them."""
    if not isinstance(slot, torch.Tensor):
        return ""
    if is_dtensor(slot):
        return str(slot.shape) if slot.device_mesh.size() >= ranks else f"part of the job, on rank {rank}"
    local = local_of(slot)
    positions = torch.arange(0, local.numel(), max(1, local.numel() // _SAMPLES), device=local.device)
    sample = local[torch.unravel_index(positions, local.shape)] if local.numel() > _SAMPLES else local
    return f"{slot.shape} {hashlib.sha256(to_host(sample).array.tobytes()).hexdigest()}"
