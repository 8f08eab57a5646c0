"""Tensors that lie wholly in this process."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import torch

from .. import _core
from .._errors import Error
from .._frameworks import HostArray
from .._objects.arrays import borrow_exported, dtype_name, from_raw_bytes, raw_bytes

PLAIN = (torch.Tensor, torch.nn.Parameter)


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """The ordinary tensor that has the memory of `tensor`, outside autograd."""
    is_ordinary = type(tensor) is torch.Tensor and tensor.layout is torch.strided
    if is_ordinary and not (tensor.requires_grad or tensor.is_meta or tensor.is_quantized or tensor.is_nested):
        return tensor
    if type(tensor).__name__ == "AsyncCollectiveTensor":
        tensor = tensor.wait()
    if tensor.is_meta:
        raise Error("invalid_argument", "a tensor on the meta device has no memory: call to_empty on the model first")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        raise Error("unsupported", "a sparse, quantized or nested tensor cannot be stored: store its dense parts")
    if hasattr(tensor, "__tensor_flatten__"):
        return dense(_only_inner(tensor.detach()))  # as in a state dict, which leaves fp8's precomputed scale behind
    if hasattr(tensor, "local_shards"):
        return dense(_only_inner(tensor))
    return tensor.detach()


def is_composite(tensor: torch.Tensor) -> bool:
    """Whether it is a subclass that is stored as its inner tensors. One that only wraps a weight is stored as that."""
    if type(tensor) is torch.Tensor or not hasattr(tensor, "__tensor_flatten__") or tensor.is_nested:
        return False
    weight = _wrapped_weight(tensor.detach())
    return weight is None or is_composite(weight)


def inner_tensors(composite: Any) -> dict[str, torch.Tensor]:
    """By the names of their attributes, which are joined by "/" where one subclass holds another."""
    found: dict[str, torch.Tensor] = {}
    for name in composite.__tensor_flatten__()[0]:
        inner = getattr(composite, name)
        is_nested = hasattr(inner, "__tensor_flatten__")
        found |= {f"{name}/{path}": it for path, it in inner_tensors(inner).items()} if is_nested else {name: inner}
    return found


def first_plain(tensor: torch.Tensor) -> torch.Tensor:
    return dense(next(iter(inner_tensors(tensor).values())) if is_composite(tensor) else tensor)


def dtype_named(name: str) -> torch.dtype:
    if not isinstance(dtype := vars(torch).get(name), torch.dtype):
        raise Error("unsupported", f"PyTorch has no dtype {name}")
    return dtype


def _wrapped_weight(wrapper: torch.Tensor) -> torch.Tensor | None:
    """For a subclass that holds just one tensor of its own shape and dtype, as those of fp8 training do."""
    names = wrapper.__tensor_flatten__()[0] if hasattr(wrapper, "__tensor_flatten__") else []
    inner = [getattr(wrapper, name) for name in names]
    return inner[0] if len(inner) == 1 and (inner[0].shape, inner[0].dtype) == (wrapper.shape, wrapper.dtype) else None


def _only_inner(wrapper: torch.Tensor) -> torch.Tensor:
    if (weight := _wrapped_weight(wrapper)) is None:
        remedy = "put it directly in the state" if is_composite(wrapper) else "use plain tensors or DTensors"
        raise Error("unsupported", f"a {type(wrapper).__name__} cannot be stored here: {remedy}")
    return weight


def borrow(tensor: torch.Tensor, dtype: str | None = None) -> _core.Borrowed:
    tensor = dense(tensor)
    own = dtype_name(tensor.dtype)
    _core.dtype_width(own)
    lazy = tensor.is_conj() or tensor.is_neg()
    if lazy:  # its memory does not hold its values, so it can be saved from a copy, and not restored into
        tensor = tensor.resolve_conj().resolve_neg()
    if own.startswith(("float8", "float4", "int4", "uint4")):  # not every release of torch exports these
        tensor = tensor.view(torch.uint8)
    with torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext():
        return borrow_exported(tensor, dtype or own, writable=not lazy)


def to_host(tensor: torch.Tensor) -> HostArray:
    tensor = dense(tensor)
    dtype = dtype_name(tensor.dtype)
    tensor = tensor.view(torch.uint8) if tensor.itemsize == 1 else tensor  # torch cannot copy the narrowest types
    flat = tensor.resolve_conj().resolve_neg().cpu().clone(memory_format=torch.contiguous_format).view(-1)
    data = flat.view(torch.uint8).numpy()
    return HostArray("torch", from_raw_bytes(data, dtype, tensor.shape), tensor.device.type, dtype)


def from_host(stored: HostArray, like: object, in_place: bool) -> torch.Tensor:
    tensor = torch.empty(stored.array.shape, dtype=dtype_named(stored.dtype or stored.array.dtype.name), device="cpu")
    if tensor.numel() > 0:
        tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(raw_bytes(stored.array)))
    if not isinstance(like, torch.Tensor):
        return tensor.cuda() if stored.detail == "cuda" and torch.cuda.is_available() else tensor
    if in_place and (like.shape, like.dtype) == (tensor.shape, tensor.dtype):
        dense(like).copy_(tensor)
        return like
    return tensor.to(like.device)
