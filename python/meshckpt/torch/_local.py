"""Tensors that lie wholly in this process."""

from __future__ import annotations

from contextlib import nullcontext

import torch

from .. import _core
from .._errors import Error
from .._frameworks import HostArray
from .._objects.arrays import borrow_exported, dtype_name, from_raw_bytes, raw_bytes


def dense(tensor: torch.Tensor) -> torch.Tensor:
    """The ordinary tensor that has the memory of `tensor`, outside autograd."""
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


def _only_inner(wrapper: torch.Tensor) -> torch.Tensor:
    """A subclass that only wraps a weight, as those of fp8 training do, is stored as that weight."""
    names = wrapper.__tensor_flatten__()[0] if hasattr(wrapper, "__tensor_flatten__") else []
    inner = [getattr(wrapper, name) for name in names]
    if len(inner) != 1 or (inner[0].shape, inner[0].dtype) != (wrapper.shape, wrapper.dtype):
        raise Error("unsupported", f"a {type(wrapper).__name__} cannot be stored: use plain tensors or DTensors")
    return inner[0]


def borrow(tensor: torch.Tensor, dtype: str | None = None) -> _core.Borrowed:
    tensor = dense(tensor)
    own = dtype_name(tensor.dtype)
    _core.dtype_width(own)
    lazy = tensor.is_conj() or tensor.is_neg()
    if lazy:  # its memory does not hold its values, so it can be saved from a copy, and not restored into
        tensor = tensor.resolve_conj().resolve_neg()
    if own.startswith("float8"):  # older releases of torch do not export these
        tensor = tensor.view(torch.uint8)
    with torch.cuda.device(tensor.device) if tensor.is_cuda else nullcontext():
        return borrow_exported(tensor, dtype or own, writable=not lazy)


def to_host(tensor: torch.Tensor) -> HostArray:
    tensor = dense(tensor)
    flat = tensor.resolve_conj().resolve_neg().cpu().clone(memory_format=torch.contiguous_format).view(-1)
    data = flat.view(torch.uint8).numpy()
    return HostArray("torch", from_raw_bytes(data, dtype_name(tensor.dtype), tensor.shape), tensor.device.type)


def from_host(stored: HostArray, like: object, in_place: bool) -> torch.Tensor:
    tensor = torch.empty(stored.array.shape, dtype=getattr(torch, stored.array.dtype.name), device="cpu")
    if tensor.numel() > 0:
        tensor.view(-1).view(torch.uint8).copy_(torch.from_numpy(raw_bytes(stored.array)))
    if not isinstance(like, torch.Tensor):
        return tensor.cuda() if stored.detail == "cuda" and torch.cuda.is_available() else tensor
    if in_place and (like.shape, like.dtype) == (tensor.shape, tensor.dtype):
        dense(like).copy_(tensor)
        return like
    return tensor.to(like.device)
