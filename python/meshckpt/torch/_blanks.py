"""Tensors that a fresh job lacks, such as Adam's `exp_avg`: what a save notes of them, and how a restore makes them.

A note is the library, the type of device, the sharding and, for a subclass, its recipe.
"""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any

import torch

from .._errors import Error
from .._state.stored import Stored
from ._composite import new_composite, recipe_of
from ._dtensor import cuts_of, is_dtensor, local_part
from ._local import dtype_named, is_composite

_WHOLE = "whole"
"""The sharding of a plain tensor beside a sharded parameter."""
_ELSEWHERE = "another mesh"
_NO_NOTE: Any = ("torch", "cpu", None, None)
_Dimensions = Sequence[int | None]
"""The dimension that each axis of the mesh splits."""


def note_on(tensor: Any, name: str, parameter: Any) -> Any:
    sharding: Any = _WHOLE if is_dtensor(parameter) else None
    if is_dtensor(tensor):
        parameter = tensor if parameter is None else parameter
        is_beside = is_dtensor(parameter) and parameter.device_mesh == tensor.device_mesh
        sharding = (_dimensions(tensor), _dimensions(parameter)) if is_beside else _ELSEWHERE
    recipe = recipe_of(tensor, name) if is_composite(local_part(tensor)) else None
    return "torch", tensor.device.type, sharding, recipe


def needs_no_note(slot: Any, parameter: Any) -> bool:
    """Whether a plain tensor or a DTensor is what `blank` makes without one."""
    if not is_dtensor(slot):
        return slot.ndim == 0 or not is_dtensor(parameter)
    if not is_dtensor(parameter):
        return parameter is None
    return slot.placements == parameter.placements and slot.shape == parameter.shape and _same_mesh(slot, parameter)


def blank(name: str, note: Any, parameter: Any, stored: Stored, like: Any = None, stored_parameter: Any = None) -> Any:
    """Zeros, since an adapter may leave some elements as they are.

    A slot that was stored with the shape or dtype of its parameter gets the parameter's present one. So the engine
    reports a changed model as a mismatch, or adapts and casts the slot along with it.
    """
    _, device, sharding, recipe = note or _NO_NOTE
    info = None if recipe else stored.tensors[name]
    shape = tuple(recipe[0] if info is None else info.shape)
    dtype = torch.uint8 if info is None else dtype_named(info.original_dtype_name)
    if info is not None and parameter is not None and stored_parameter is not None:
        shape = tuple(parameter.shape) if stored_parameter.shape == shape else shape
        dtype = parameter.dtype if stored_parameter.original_dtype_name == info.original_dtype_name else dtype
    near = like if isinstance(like, torch.Tensor) else parameter
    device = near.device if near is not None else device if device == "cuda" and torch.cuda.is_available() else "cpu"
    if sharding == _ELSEWHERE:
        raise Error("mismatch", "it was sharded over another mesh than its parameter: let the optimizer take one step")

    if not is_dtensor(parameter) or sharding == _WHOLE or (sharding is None and not shape):
        if recipe is None and parameter is not None and not is_dtensor(parameter) and parameter.shape == shape:
            return torch.zeros_like(parameter.detach(), dtype=dtype)  # in its memory format
        zeros = torch.zeros(shape, dtype=dtype, device=device)
    else:
        placements = _placements(sharding, parameter, shape == tuple(parameter.shape))
        zeros = _sharded_zeros(shape, dtype, parameter, placements)
    if recipe is None:
        return zeros
    cuts = cuts_of(zeros)
    local = new_composite(name, recipe, local_part(zeros).shape, cuts, device, stored) if cuts else local_part(zeros)
    if not is_dtensor(zeros):
        return local
    return type(zeros).from_local(local, zeros.device_mesh, zeros.placements, shape=zeros.shape, stride=zeros.stride())


def _sharded_zeros(shape: tuple[int, ...], dtype: torch.dtype, parameter: Any, placements: list[Any]) -> Any:
    if shape == tuple(parameter.shape) and tuple(placements) == parameter.placements:
        return torch.zeros_like(parameter.detach(), dtype=dtype)
    return _dtensors().zeros(shape, dtype=dtype, device_mesh=parameter.device_mesh, placements=placements)


def _placements(sharding: tuple[_Dimensions, _Dimensions] | None, parameter: Any, has_its_shape: bool) -> list[Any]:
    """The slot follows the parameter's present sharding as it followed the one at the save."""
    now = _dimensions(parameter)
    saved, saved_parameter = sharding or ((), ())
    follows = dict(zip(saved_parameter, saved, strict=True))
    split = saved if list(saved_parameter) == now else [follows.get(it, it if has_its_shape else None) for it in now]
    return [
        placement
        if dimension == own
        else _dtensors().Replicate()
        if dimension is None
        else _dtensors().Shard(dimension)
        for dimension, own, placement in zip(split, now, parameter.placements, strict=True)
    ]


def _dimensions(tensor: Any) -> list[int | None]:
    return [getattr(placement, "dim", None) for placement in tensor.placements]


def _same_mesh(one: Any, other: Any) -> bool:
    return one.device_mesh is other.device_mesh or one.device_mesh == other.device_mesh


def _dtensors() -> Any:
    return importlib.import_module("torch.distributed.tensor")
