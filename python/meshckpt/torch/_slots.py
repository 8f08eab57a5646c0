"""What an optimizer keeps for a parameter, such as Adam's `exp_avg`."""

from __future__ import annotations

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch

from .._errors import Error, concerning, raise_concerning
from .._reader import StoredTensor
from .._state.nodes import Node, ValueNode
from .._state.parser import Parser, Region
from .._state.stored import Stored
from ._blanks import blank, needs_no_note, note_on
from ._composite import CompositeNode
from ._dtensor import is_dtensor, local_part
from ._local import dtype_named, first_plain, is_composite, to_host
from ._parameters import Parameter
from ._tensors import DTensorNode, TensorNode

_SAMPLES = 256


def tensor_node(name: str, tensor: Any) -> TensorNode | DTensorNode | CompositeNode:
    if is_composite(local_part(tensor)):
        return CompositeNode(name, tensor)
    return DTensorNode(name, tensor) if is_dtensor(tensor) else TensorNode(name, tensor)


def node_to_save(name: str, slot: Any, parameter: Any, parser: Parser) -> Node:
    """A slot that is no tensor is one value, unless something in it is sharded or a subclass."""
    if isinstance(slot, torch.Tensor):
        node = tensor_node(name, slot)
        if type(node) is CompositeNode or not needs_no_note(slot, parameter):
            with concerning(name):
                node.note = note_on(slot, name, parameter)
        return node
    parsed = parser.parse(slot, name, Region(is_open=True, is_slot=True, parameter=parameter))
    return parsed if any(it.is_fixed() for it in parsed.arrays()) else ValueNode(name, slot)


def node_of(name: str, slot: Any) -> Node:
    return tensor_node(name, slot) if isinstance(slot, torch.Tensor) else ValueNode(name, slot)


def node_to_fill(name: str, own: Any, parameter: Parameter, parser: Parser, stored: Stored) -> Node:
    """For a stored slot. `own` is what the optimizer has in its place, or None."""
    note, tensor = stored.leaf(name), parameter.tensor
    if own is None and name in stored.structure.classes:
        cause = (
            f"it is a {stored.structure.classes[name]}, which only the optimizer can make: let it take one step first"
        )
        raise Error("mismatch", cause, name)
    if name in stored.values:
        return ValueNode(name, own)
    if name not in stored.tensors and note is None:
        return parser.parse(own, name, Region(is_open=True, is_slot=True, parameter=tensor))
    if isinstance(own, torch.Tensor) and _is_like_stored(node := tensor_node(name, own), parameter, stored):
        return node
    info = stored.tensors.get(name)
    if (
        info is not None
        and not info.shape
        and note is None
        and (name.endswith("/step") or tensor is None or tensor.ndim > 0)
    ):
        # load_state_dict moves it where the optimizer wants it.
        return TensorNode(name, torch.zeros((), dtype=dtype_named(info.original_dtype_name), device="cpu"))
    if tensor is None and any(map(is_dtensor, parser.arrays.values())):
        cause = "a bare state dict does not say how its slots are sharded: put the optimizer itself in the state"
        raise Error("invalid_argument", cause)
    with concerning(name):
        return tensor_node(name, blank(name, note, tensor, stored, own, stored.tensors.get(parameter.entry or "")))


def _is_like_stored(node: Node, parameter: Parameter, stored: Stored) -> bool:
    """Whether the optimizer's own tensor is to be filled. One that grows with training, as a history does, is not."""
    if not isinstance(node, TensorNode) or node.name not in stored.tensors:
        return isinstance(node, CompositeNode) != (node.name in stored.tensors)
    has_its_own_shape = parameter.tensor is not None and node.array.shape != parameter.tensor.shape
    return stored.adapted or not has_its_own_shape or node.fits(stored)


def new_slot_like(other: StoredTensor, parameter: Parameter) -> torch.Tensor:
    """For a parameter that only an adapter can supply: a slot of the kind that `other` is for another parameter."""
    if not other.shape or parameter.tensor is None:
        return torch.zeros(other.shape, dtype=dtype_named(other.original_dtype_name), device="cpu")
    return torch.zeros_like(parameter.tensor.detach())


def survives_loading(slot: Any) -> bool:
    """`Optimizer.load_state_dict` makes each iterable anew from a generator, which ruins a str or a namedtuple."""
    if type(slot) in (dict, list, tuple):
        return all(map(survives_loading, slot.values() if type(slot) is dict else slot))
    return isinstance(slot, torch.Tensor) or not isinstance(slot, Iterable)


def with_dtypes_of(restored: Any, loaded: Any) -> Any:
    """`load_state_dict` casts slots to their parameter's dtype, which would round the moments of bfloat16 weights."""
    if isinstance(restored, torch.Tensor) and isinstance(loaded, torch.Tensor):
        return loaded if loaded.dtype == restored.dtype else restored.to(loaded.device)
    if type(restored) is dict and type(loaded) is dict:
        return {key: with_dtypes_of(restored.get(key), it) for key, it in loaded.items()}
    if type(restored) in (list, tuple) and type(loaded) is type(restored) and len(loaded) == len(restored):
        return type(loaded)(map(with_dtypes_of, restored, loaded))
    return loaded


def describe_slots(names: Sequence[str], slots: Sequence[Any], rank: int, ranks: int) -> str:
    """Text that is equal on all ranks only if each slot is one and the same tensor on all of them.

    Every save needs it, so the samples of all are read at once.
    """
    sizes: list[int] = []
    meshes: dict[int, Any] = {}
    samples: dict[Any, list[torch.Tensor]] = {}
    for name, slot in zip(names, slots, strict=True):
        if not isinstance(slot, torch.Tensor):
            continue
        shape = slot.shape
        sizes += (len(shape), *shape)
        is_ordinary = type(slot) is torch.Tensor
        if not is_ordinary and is_dtensor(slot):
            mesh = slot.device_mesh
            meshes[id(mesh)] = mesh
            continue
        try:
            sample = slot if is_ordinary and not shape and not slot.is_meta else _sample(first_plain(slot))
        except Exception as raised:  # `concerning` would take as long as all the rest
            raise_concerning(name, raised)
        samples.setdefault((sample.device, sample.dtype, sample.ndim), []).append(sample)
    if any(it.size() < ranks for it in meshes.values()):
        return f"part of the job, on rank {rank}"
    found = hashlib.sha256(ascii(names).encode() + np.array(sizes, np.int64).tobytes())
    for (_, _, ndim), alike in samples.items():
        found.update(to_host((torch.cat if ndim else torch.stack)(alike).view(-1).view(torch.uint8)).array.data)
    return found.hexdigest()


def _sample(local: torch.Tensor) -> torch.Tensor:
    """A scalar, or one row."""
    local = local.view(torch.uint8) if local.itemsize == 1 else local  # torch cannot copy the narrowest types
    if local.ndim == 0:
        return local
    step = max(1, local.numel() // _SAMPLES)
    if local.is_contiguous():
        return local.view(-1)[::step]
    return local[torch.unravel_index(torch.arange(0, local.numel(), step, device=local.device), local.shape)]
