"""State that differs from rank to rank, and is stored whole: arrays, values and objects alike, in one blob."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

T = TypeVar("T")


@dataclass(eq=False)
class PerRank(Generic[T]):
    """Stores `value` by rank: a random generator, say. A restore fills it in place where it can, and sets `value`.

    With `per_rank="read_all"`, which is for another number of ranks, `value` is left alone and `by_rank` holds what
    each rank stored. If `value` has a method `set_states`, that is called with it too.
    """

    value: T
    by_rank: dict[int, Any] | None = field(default=None, init=False, repr=False)


@dataclass(eq=False)
class Feed(Generic[T]):
    """Stores `value` by feed, so that it survives a change in the number of ranks: an input iterator, say.

    Ranks that share a feed must be at the same place in it. A rank that reads several gives a list of them.
    """

    id: int
    value: T
