"""Boxes, slices and layouts."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from . import _core

Shape = tuple[int, ...]


def as_shape(numbers: Iterable[int]) -> Shape:
    return tuple(operator.index(number) for number in numbers)


@dataclass(frozen=True, init=False)
class Box:
    """A rectangular part of a tensor, in the tensor's global indices."""

    start: Shape
    shape: Shape

    def __init__(self, start: Iterable[int], shape: Iterable[int]) -> None:
        object.__setattr__(self, "start", as_shape(start))
        object.__setattr__(self, "shape", as_shape(shape))

    @staticmethod
    def whole(shape: Sequence[int]) -> Box:
        return Box([0] * len(shape), shape)

    @property
    def size(self) -> int:
        """The number of elements: 1 for a scalar."""
        return math.prod(self.shape)

    @property
    def index(self) -> tuple[slice, ...]:
        """`whole[box.index]` is the part of an array that the box covers."""
        return tuple(slice(start, start + length) for start, length in zip(self.start, self.shape, strict=True))


@dataclass(frozen=True, init=False)
class Slice:
    """A box together with the shape of the tensor it lies in. `str` gives its `shape_and_slice` string."""

    full_shape: Shape
    box: Box

    def __init__(self, full_shape: Iterable[int], box: Box) -> None:
        object.__setattr__(self, "full_shape", as_shape(full_shape))
        object.__setattr__(self, "box", box)

    @staticmethod
    def parse(text: str, shape_if_empty: Sequence[int] = ()) -> Slice:
        """Reads "2 4 0,1:-": the full shape, then `start,length` or `-` for each dimension."""
        full_shape, start, shape = _core.parse_slice(text, shape_if_empty)
        return Slice(full_shape, Box(start, shape))

    def __str__(self) -> str:
        return _core.format_slice(self.full_shape, self.box.start, self.box.shape)


@dataclass(frozen=True, init=False)
class Layout:
    """Says which mesh axes split each dimension of a tensor. Axes that it does not name replicate the tensor.

    It is made from text such as "data+model, -", or from the axes of each dimension: `[("data", "model"), None]`.
    A dimension is split by its axes in that order, each by ceiling division, so shards may be uneven or empty.
    """

    dimensions: tuple[tuple[str, ...], ...]

    def __init__(self, description: LayoutLike = ()) -> None:
        if isinstance(description, Layout):
            description = description.dimensions
        elif isinstance(description, str):
            description = _core.parse_layout(description)
        dimensions = tuple((axes,) if isinstance(axes, str) else tuple(axes or ()) for axes in description)
        _core.format_layout(dimensions)  # refuses an axis that is used twice
        object.__setattr__(self, "dimensions", dimensions)

    @staticmethod
    def parse(text: str) -> Layout:
        return Layout(text)

    def __str__(self) -> str:
        return _core.format_layout(self.dimensions)


LayoutLike = Layout | str | Sequence[str | Sequence[str] | None]
