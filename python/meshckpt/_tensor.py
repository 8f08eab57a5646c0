from __future__ import annotations

import copy
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from . import _core
from ._errors import Error
from ._geometry import Box, LayoutLike
from ._mesh import Mesh
from ._objects.arrays import borrow, dtype_name

Mark = Callable[[_core.Tensor], _core.Tensor]
TensorMaker = Callable[[Any, Mesh], _core.Tensor]


class Tensor:
    """This rank's share of one global tensor, for arrays that do not know themselves how they are sharded.

    `data` is the caller's array, which a restore fills, and may be set to another. `dtype` takes its elements as
    another type of the same width, such as uint16 as "bfloat16". A mistake here fails the call, on all ranks.
    """

    def __init__(self, data: Any, *, dtype: Any = None) -> None:
        """Wraps any array that could stand in a state by itself, a DTensor or a `jax.Array` too, to mark it."""
        self.data = data
        self._place: TensorMaker | None = None if dtype is None else lambda it, _: whole_tensor(it, dtype_name(dtype))
        self._marks: tuple[Mark, ...] = ()

    @staticmethod
    def sharded(data: Any, shape: Sequence[int], layout: LayoutLike, *, dtype: Any = None) -> Tensor:
        """The shard that `layout` gives this rank on the mesh of the call: `mesh.local_box(shape, layout)`."""
        return _placed(data, lambda it, mesh: _from_boxes(shape, [(mesh.local_box(shape, layout), it)], dtype))

    @staticmethod
    def pieces(shape: Sequence[int], pieces: Iterable[tuple[Box, Any]], *, dtype: Any = None) -> Tensor:
        """Any number of boxes, each with its array. On save, the boxes of all ranks must cover the tensor."""
        return _placed(list(pieces), lambda it, _: _from_boxes(shape, it, dtype))

    @staticmethod
    def flat_range(
        data: Any, shape: Sequence[int], begin: int, end: int, *, within: Box | None = None, dtype: Any = None
    ) -> Tensor:
        """Elements [begin, end) in row-major order, as ZeRO keeps them: of the box `within`, or of the whole tensor."""

        def place(it: Any, _: Mesh) -> _core.Tensor:
            box = (within.start, within.shape) if within else None
            return _core.Tensor.flat_range(borrow(it, _name_if_given(dtype)), shape, begin, end, box)

        return _placed(data, place)

    def stored_as(self, dtype: Any) -> Tensor:
        """The same tensor, stored as `dtype`: float32 may be stored as bfloat16. It restores into either."""
        return self._marked(lambda tensor: tensor.stored_as(dtype_name(dtype)))

    def frozen(self) -> Tensor:
        """The same tensor, marked as not changing between saves, so that a `Checkpointer` may link it."""
        return self._marked(_core.Tensor.frozen)

    def annotated(self, key: str, value: str) -> Tensor:
        """The same tensor, with a note that is stored beside it. All ranks must give the same notes."""
        return self._marked(lambda tensor: tensor.annotated(key, value))

    def _marked(self, mark: Mark) -> Tensor:
        marked = copy.copy(self)
        marked._marks += (mark,)
        return marked


def whole_tensor(array: Any, dtype: str | None = None) -> _core.Tensor:
    """An array of which every rank that has it holds all."""
    memory = borrow(array, dtype)
    shape = memory.shape()
    return _core.Tensor.pieces(memory.dtype(), shape, [([0] * len(shape), memory)])


def _placed(data: Any, place: TensorMaker) -> Tensor:
    tensor = Tensor(data)
    tensor._place = place
    return tensor


def _name_if_given(dtype: Any) -> str | None:
    return None if dtype is None else dtype_name(dtype)


def _from_boxes(shape: Sequence[int], pieces: list[tuple[Box, Any]], dtype: Any) -> _core.Tensor:
    name = _name_if_given(dtype)
    parts = []
    for box, array in pieces:
        memory = borrow(array, name)
        held = tuple(memory.shape())
        if held != box.shape and (box.size > 0 or 0 not in held):
            raise Error("invalid_argument", f"an array of shape {held} is given for a box of shape {box.shape}")
        if box.size > 0:
            parts.append((box.start, memory))
        name_of_pieces = memory.dtype()
    if name is None and not pieces:
        raise Error("invalid_argument", "a tensor of which this rank has no pieces needs a dtype")
    return _core.Tensor.pieces(name or name_of_pieces, shape, parts)
