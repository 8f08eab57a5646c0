"""A pytree node that stands in several places of a state, as a tied variable of Flax does."""

from __future__ import annotations

import weakref
from typing import Any

import jax

from .._state.nodes import Entries, Node, Outcome
from .._state.stored import Stored
from ._shards import JaxArrayNode


class TiedNode(Node):
    """One of the places. They get one object, unless what is stored for them differs.

    For a variable, which holds one array, it is enough that one place is stored. A larger tree in two places is more
    likely a common starting value, as of weights and their moving average.
    """

    def __init__(self, node: Node, places: list[weakref.ref[TiedNode]]) -> None:
        self.name = node.name
        self.parts = [node]
        self._places = places
        self._leader: TiedNode | None = None
        self._result: list[Any] = []
        places.append(weakref.ref(self))  # a cycle would keep the target's arrays until the next collection

    def request(self, entries: Entries, stored: Stored) -> None:
        is_variable = [type(it) for it in self.parts[0].parts] == [JaxArrayNode]
        is_lacking = not stored.names.reach(self.name) and stored.wanted(self.name) and not stored.has_custom_adapters
        if is_variable and is_lacking:
            self._leader = next((it for it in self._all() if stored.supplies(it.name)), None)
        if self._leader is None:
            super().request(entries, stored)

    def finish(self, outcome: Outcome) -> Any:
        if self._leader:
            return self._leader.finish(outcome)
        if not self._result:
            new = self.parts[0].finish(outcome)
            earlier = [it._result[0] for it in self._all() if it._result]
            self._result.append(next((it for it in earlier if _are_equal(it, new)), new))
        return self._result[0]

    def fits(self, stored: Stored) -> bool:
        return self.parts[0].fits(stored)

    def takes(self, value: Any) -> bool:
        return self.parts[0].takes(value)

    def _all(self) -> list[TiedNode]:
        return [node for place in self._places if (node := place())]


def _are_equal(one: Any, other: Any) -> bool:
    (leaves, structure), (other_leaves, other_structure) = jax.tree.flatten(one), jax.tree.flatten(other)
    return structure == other_structure and all(
        a is b or (type(a) is type(b) and bool((a == b).all() if hasattr(a, "shape") else a == b))
        for a, b in zip(leaves, other_leaves, strict=True)
    )
