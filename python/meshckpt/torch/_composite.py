"""Tensor subclasses that are made of several tensors, such as torchao's quantized weights and optimizer moments.

Each inner tensor is an entry, NAME/ATTRIBUTE. Under a DTensor every shard has inner tensors of its own. Those of equal
shards are stored side by side as one tensor, which other equal shards can divide anew. Otherwise each shard's stay
apart, as NAME/shard_I_of_N/ATTRIBUTE, and restore only into the same shards.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from .. import _core
from .._errors import Error, concerning
from .._objects.arrays import dtype_name
from .._objects.classes import class_name
from .._objects.unpacking import Unpacker
from .._objects.values import pack
from .._state.nodes import ArrayNode, Entries, Node, Outcome
from .._state.stored import Stored
from .._state.survey import Answers
from . import _local
from ._dtensor import Cuts, cuts_of, local_part

_MOST_SHARED_BYTES = 16 << 20
_OWN_SHAPE = b"the shape of this shard"


class CompositeNode(Node):
    def __init__(self, name: str, tensor: torch.Tensor) -> None:
        self.name = name
        self._tensor = tensor
        cuts = cuts_of(tensor)
        inner = _local.inner_tensors(local_part(tensor)) if cuts else {}
        self.parts = [_InnerNode(name, path, it, cuts) for path, it in inner.items() if cuts]

    def survey(self, answers: Answers) -> None:
        if self.note is not None:
            answers.add("leaves", self.name, self.note)
        super().survey(answers)

    def finish(self, outcome: Outcome) -> Any:
        for part in self.parts:
            part.finish(outcome)
        return self._tensor


class _InnerNode(ArrayNode):
    def __init__(self, parent: str, path: str, inner: torch.Tensor, cuts: Cuts) -> None:
        name, self._counts, self._position = _layout(parent, path, inner.ndim, cuts)
        super().__init__(name, inner)

    def local(self) -> Any:
        return _local.dense(self.array)

    def tensor(self, local: Any, entries: Entries) -> _core.Tensor:
        local = local.reshape(1) if local.ndim < len(self._counts) else local
        shape = [size * count for size, count in zip(local.shape, self._counts, strict=True)]
        start = [size * index for size, index in zip(local.shape, self._position, strict=True)]
        return _core.Tensor.pieces(dtype_name(local.dtype), shape, [(start, _local.borrow(local))])

    def request(self, entries: Entries, stored: Stored) -> None:
        with concerning(self.name):
            if (copies := self._stored_copies(stored)) is not None:
                self._counts, self._position = copies, [0] * len(copies)
        super().request(entries, stored)

    def _stored_copies(self, stored: Stored) -> list[int] | None:
        """If another number of shards saved it, and all had the same, as with a lookup table: how many they were."""
        info = stored.tensors.get(self.name)
        if info is None or info.nbytes > _MOST_SHARED_BYTES or self.array.numel() == 0:
            return None
        own = tuple(self.array.shape) or (1,) * info.ndim
        if len(own) != info.ndim or any(size % mine for size, mine in zip(info.shape, own, strict=True)):
            return None
        copies = [size // mine for size, mine in zip(info.shape, own, strict=True)]
        if copies == self._counts or stored.reader.tensors[info.name].shape != info.shape:
            return None
        data = info[...]
        first = data[tuple(slice(size) for size in own)]
        return copies if np.tile(first, copies).tobytes() == data.tobytes() else None


def _layout(parent: str, path: str, ndim: int, cuts: Cuts) -> tuple[str, list[int], list[int]]:
    """An inner tensor's name, how many shards have it along each of its dimensions, and which of them this is."""
    if math.prod(cuts.counts) == 1:
        return f"{parent}/{path}", [1] * ndim, [0] * ndim
    if cuts.are_equal and ndim == len(cuts.counts):
        return f"{parent}/{path}", cuts.counts, cuts.position
    if cuts.are_equal and math.prod(cuts.counts[1:]) == 1:
        return f"{parent}/{path}", [cuts.counts[0], *[1] * (ndim - 1)], [cuts.position[0], *[0] * (ndim - 1)]
    shard = "_".join(f"{index}_of_{count}" for index, count in zip(cuts.position, cuts.counts, strict=True))
    return f"{parent}/shard_{shard}/{path}", [1] * ndim, [0] * ndim


def recipe_of(tensor: torch.Tensor, name: str) -> Any:
    """What `new_composite` needs, beside the stored tensors."""
    cuts = cuts_of(tensor)
    return cuts and (tuple(tensor.shape), tuple(cuts), _recipe(local_part(tensor), name))


def _recipe(tensor: Any, name: str) -> Any:
    if not hasattr(tensor, "__tensor_flatten__"):
        return tensor.ndim
    attributes, context = tensor.__tensor_flatten__()
    context = _mapped(context, lambda it: _OWN_SHAPE if isinstance(it, tuple) and it == tensor.shape else it)
    return class_name(tensor), pack(context, name), {it: _recipe(getattr(tensor, it), name) for it in attributes}


def new_composite(name: str, recipe: Any, shape: Sequence[int], cuts: Cuts, device: Any, stored: Stored) -> Any:
    """Zeros of the stored class, for one shard of `shape`."""
    whole, saved_cuts, recipe = recipe
    saved = Cuts(*saved_cuts)
    if not (saved.are_equal and cuts.are_equal) and saved.counts != cuts.counts:
        raise _cannot_divide(recipe[0])
    saved = saved._replace(position=cuts.position)

    def as_saved(path: str, ndim: int) -> torch.Tensor:
        entry, counts, _ = _layout(name, path, ndim, saved)
        if entry not in stored.tensors:
            raise Error("mismatch", "not in the checkpoint", entry)
        info = stored.tensors[entry]
        sizes = [size // count for size, count in zip(info.shape, counts, strict=True)][:ndim]
        return torch.empty(sizes, dtype=_local.dtype_named(info.original_dtype_name), device="meta")

    growing: set[str] = set()
    if saved.counts != cuts.counts:
        if saved.counts[1:] != cuts.counts[1:]:
            raise _cannot_divide(recipe[0])
        growing = _growing_with_rows(_build(recipe, [whole[0] // saved.counts[0], *shape[1:]], as_saved))

    def as_now(path: str, ndim: int) -> torch.Tensor:
        inner = as_saved(path, ndim)
        sizes = list(inner.shape)
        if path in growing:
            sizes[0], left = divmod(sizes[0] * saved.counts[0], cuts.counts[0])
            if left:
                raise _cannot_divide(recipe[0])
        return torch.zeros(sizes, dtype=inner.dtype, device=device)

    return _build(recipe, shape, as_now)


def _build(recipe: Any, shape: Sequence[int], inner: Callable[[str, int], torch.Tensor], path: str = "") -> Any:
    if isinstance(recipe, int):
        return inner(path, recipe)
    name, context, attributes = recipe
    size = torch.Size(shape)
    tensors = {key: _build(it, size, inner, f"{path}/{key}".lstrip("/")) for key, it in attributes.items()}
    context = _mapped(Unpacker(in_place=False).unpack(context), lambda it: size if it == _OWN_SHAPE else it)
    return _subclass(name).__tensor_unflatten__(tensors, context, size, torch.empty(size, device="meta").stride())


def _growing_with_rows(tensor: Any) -> set[str]:
    """The inner tensors that get shorter when the class itself takes some of the rows."""
    inner, rows = _local.inner_tensors(tensor), tensor.shape[0]
    for count in (rows // parts for parts in range(2, rows + 1) if rows % parts == 0):
        try:
            fewer = _local.inner_tensors(tensor[0:count])
        except (ValueError, RuntimeError, NotImplementedError, AssertionError):  # it would cut through a block
            continue
        return {path for path, it in inner.items() if fewer[path].shape != it.shape}
    raise _cannot_divide(class_name(tensor))


def _subclass(name: str) -> Any:
    """Only a tensor class that the program has loaded."""
    classes = [torch.Tensor]
    for it in classes:
        if f"{it.__module__}:{it.__qualname__}" == name:
            return it
        classes += it.__subclasses__()
    raise Error("mismatch", f"it was saved as a {name}: import that class before the restore")


def _cannot_divide(name: str) -> Error:
    return Error("mismatch", f"the stored {name} cannot be divided into these shards: restore it as it was sharded")


def _mapped(context: Any, change: Callable[[Any], Any]) -> Any:
    if type(context) is dict:
        return {key: change(it) for key, it in context.items()}
    return type(context)(map(change, context)) if type(context) in (list, tuple) else context
