"""Ready-made adapters, for the `adapters` of a restore. Each replaces some stored entries by others.

Adapters side by side all see the checkpoint; those in a `chain` each see the result of the one before.

A pattern matches whole names: `*` is any text, `?` one character, `#` a number, `[a-c]` and `{x,y}` a choice. In the
names made from it, a wildcard stands for what the next such wildcard matched.
A bad rule fails the restore on every rank.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from . import _core
from ._custom_adapters import Adapter, native_adapter
from ._errors import Error
from ._stacking import TableStacking

__all__ = [
    "Adapter",
    "chain",
    "concatenate",
    "copy",
    "drop",
    "rename",
    "resize",
    "restack_tables",
    "split",
    "stack",
    "transpose",
    "unstack",
    "with_slots",
]


def rename(pattern: str, to: str) -> Adapter:
    """Renames entries of any kind."""
    return _core.Adapter.rename(pattern, to)


def copy(pattern: str, to: str) -> Adapter:
    """As `rename`, but the old names stay too: for tied weights."""
    return _core.Adapter.copy(pattern, to)


def drop(pattern: str) -> Adapter:
    """Leaves stored entries out, so that an exact restore does not miss them in the state."""
    return _core.Adapter.drop(pattern)


def resize(
    pattern: str, dimension: int | None = None, size: int | None = None, *, padding: Literal["zeros", "keep"] = "zeros"
) -> Adapter:
    """Pads or crops, at the end: `dimension` to `size`, or without those, every dimension to the shape in the state.

    With `padding="keep"` the new elements keep the values that the state has.
    """
    if padding not in ("zeros", "keep") or (dimension is None) != (size is None):
        raise Error("invalid_argument", 'resize takes dimension and size together, and a padding of "zeros" or "keep"')
    return _core.Adapter.resize(
        pattern, None if dimension is None or size is None else (dimension, size), padding == "keep"
    )


def concatenate(parts: Sequence[str], to: str, dimension: int) -> Adapter:
    """Joins tensors along `dimension`. The first of `parts` is a pattern; the other names are made from it."""
    return _core.Adapter.concatenate(parts, to, dimension)


def split(pattern: str, parts: Sequence[str], dimension: int, sizes: Sequence[int] = ()) -> Adapter:
    """Cuts tensors along `dimension` into `parts`, of `sizes` or else equal."""
    return _core.Adapter.split(pattern, parts, dimension, sizes)


def stack(pattern: str, to: str, dimension: int = 0) -> Adapter:
    """Stacks tensors along a new `dimension`. The last `#` of `pattern` is the index."""
    return _core.Adapter.stack(pattern, to, dimension)


def unstack(pattern: str, to: str, dimension: int = 0) -> Adapter:
    """Makes a tensor of each index along `dimension`. The last `#` of `to` is the index."""
    return _core.Adapter.unstack(pattern, to, dimension)


def transpose(pattern: str, order: Sequence[int] = ()) -> Adapter:
    """Dimension i of the result is dimension `order[i]` of the stored tensor. No order reverses them."""
    return _core.Adapter.transpose(pattern, order)


def restack_tables(stacks: Mapping[str, TableStacking] | None = None) -> Adapter:
    """Takes stored stacks of embedding tables apart, and builds `stacks`. Tables in none of them come out plain."""
    return _core.Adapter.restack_tables(dict(stacks or {}))


def chain(steps: Iterable[Adapter]) -> Adapter:
    """Applies `steps` in order. A `CheckpointAdapter` of the caller's own can only be the last."""
    return _core.Adapter.chain([native_adapter(step) for step in steps])


def with_slots(adapter: Adapter, variables: str, slots: Sequence[str]) -> Adapter:
    """Applies `adapter` to variables and to their optimizer slots, such as "model/*" and ["optim/state/*/exp_avg"]."""
    return _core.Adapter.with_slots(native_adapter(adapter), variables, slots)
