"""Finds the entries of a restore that share their memory, and chooses the one that fills it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator

from .nodes import ArrayNode
from .stored import Stored
from .ties import Tie


def tie_up(arrays: Iterable[ArrayNode], stored: Stored) -> dict[str, str]:
    """Gives each array that another fills its `tie`. Returns the leaders of those that are not stored, by name."""
    by_memory: dict[Hashable, list[ArrayNode]] = {}
    for node in arrays:
        if stored.wanted(node.name) and (memory := node.memory()) is not None:
            by_memory.setdefault(memory, []).append(node)
    unstored: dict[str, str] = {}
    for group, leader in _with_leaders(list(by_memory.values()), stored):
        for node in (it for it in group if it is not leader):
            is_stored = node.name in stored.names
            if is_stored or not stored.has_custom_adapters:
                node.tie = Tie(leader.name, is_stored)
                unstored |= {} if is_stored else {node.name: leader.name}
    return unstored


def _with_leaders(groups: list[list[ArrayNode]], stored: Stored) -> Iterator[tuple[list[ArrayNode], ArrayNode]]:
    """Each group is of arrays with the very same elements. One that is a view of a stored array follows that."""
    placed = []
    for group in groups:
        # An array that can be replaced gives way, since it can then have its own values too.
        own = min((it for it in group if it.name in stored.tensors), key=lambda it: it.may_be_replaced, default=None)
        if span := group[0].span():
            placed.append((span, group, own))
        elif own:
            yield group, own
    placed.sort(key=lambda it: (it[0].begin, -it[0].end, -it[0].nbytes, it[2] is None, it[2] and it[2].may_be_replaced))
    around, end = None, 0
    for span, group, own in placed:
        if around and span.end <= end:
            yield group, around
        elif own:
            yield group, own
            if span.nbytes == span.end - span.begin:
                around, end = own, span.end
