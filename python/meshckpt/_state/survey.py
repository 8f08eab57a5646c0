"""How the ranks learn what each other's states look like. Ranks that are alike cost no more than one."""

from __future__ import annotations

import functools
import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from typing import Any

from .. import _core
from .._mesh import Mesh
from .._objects.containers import child_name
from .structure import Structure

_REMEMBERED = 8
_Variants = list[tuple[list[int], Any]]
"""The answers that differ, each with the ranks that gave it."""


@dataclass
class Answers:
    """What one rank says of its state."""

    saving: bool
    mesh: Mesh
    split: Collection[str]
    """The containers of plain data whose keys are known by now to differ between the ranks."""
    anchor: tuple[bool, str] | None = None
    """The tensor that could carry the structure: whether it has marks, which a change would undo, and its name."""
    positional: list[str] = field(default_factory=list)
    """Describes what is stored by position and not by name. That is sound only if all ranks have the same."""
    _parts: dict[tuple[str, str], dict[str, Any]] = field(default_factory=lambda: defaultdict(dict))
    _included: dict[str, bytes] = field(default_factory=dict)

    def add(self, topic: str, name: str, answer: Any) -> None:
        """`topic` is a field of `Structure`, "slots" for an optimizer's keys, or "plain" for those within a value."""
        self._parts[topic, name.partition("/")[0]][name] = answer

    def offer_anchor(self, anchor: tuple[bool, str] | None) -> None:
        if self.anchor is None or (anchor is not None and anchor[0] < self.anchor[0]):
            self.anchor = anchor

    def include(self, name: str, complete: Answers) -> None:
        self._included |= {f"{label}/{name}": part for label, part in complete._encoded_parts.items()}
        self.offer_anchor(complete.anchor)

    def encoded(self) -> dict[str, bytes]:
        anchor = _core.encode_value({"": self.anchor} if self.anchor else {})
        positional = _core.encode_value({"": digest(ascii(self.positional).encode())})
        return {**self._encoded_parts, **self._included, "anchor/": anchor, "positional/": positional}

    @functools.cached_property
    def _encoded_parts(self) -> dict[str, bytes]:
        """By topic and top key, so that a small part which differs by rank does not make all the rest travel."""
        return {f"{topic}/{top}": _core.encode_value(part) for (topic, top), part in self._parts.items()}


class Survey:
    """The answers of all ranks. It is equal on all."""

    def __init__(self, topics: dict[str, dict[str, _Variants]]) -> None:
        self._topics = topics

    @staticmethod
    def of(mesh: Mesh, parts: dict[str, bytes]) -> Survey:
        """Collective, straight after another collective call. Answers that were given before do not travel again."""
        digests = {label: digest(part) for label, part in parts.items()}
        table = _core.encode_value(digests)
        of_all = mesh._native.exclusive_or(digest(b"%d " % mesh.rank + table))
        survey = mesh._surveys.pop(of_all, None) or Survey(_exchange(mesh, table, parts))
        mesh._surveys[of_all] = survey
        if len(mesh._surveys) > _REMEMBERED:
            del mesh._surveys[next(iter(mesh._surveys))]
        return survey

    @property
    def positions_agree(self) -> bool:
        return len(self._topics["positional"][""]) == 1

    @property
    def anchor(self) -> str | None:
        return min((it for _, it in self._topics["anchor"].get("", ())), default=(False, None))[1]

    @functools.cached_property
    def to_split(self) -> set[str]:
        """Containers that some rank would store as one value, while another has other keys."""
        plain, keys = self._topics["plain"], self._topics["keys"]
        return {name for name, variants in plain.items() if name in keys or len({it for _, it in variants}) > 1}

    @functools.cached_property
    def held_by_all(self) -> dict[str, bool]:
        """For each key and slot that some rank has: whether all do that have its container."""
        return {name: by_all for name, _, by_all in self._members()}

    @functools.cached_property
    def encoded_structure(self) -> str:
        def first(topic: str) -> dict[str, Any]:
            return {name: variants[0][1] for name, variants in self._topics[topic].items()}

        def merged(topic: str) -> dict[str, Any]:
            return {
                name: {key: it for _, answer in variants for key, it in answer.items()}
                for name, variants in self._topics[topic].items()
            }

        holders = {
            name: sorted(it for ranks in groups for it in ranks) for name, groups, all_ in self._members() if not all_
        }
        known = first("shells"), merged("keys"), first("leaves"), first("classes"), first("split"), holders
        return Structure(*known, merged("parameters")).encoded()

    def _members(self) -> Iterator[tuple[str, list[list[int]], bool]]:
        for topic in ("keys", "slots"):
            for parent, variants in self._topics[topic].items():
                groups = defaultdict(list)
                for ranks, members in variants:
                    for member in members:
                        groups[member].append(ranks)
                yield from (
                    (child_name(parent, it), ranks, len(ranks) == len(variants)) for it, ranks in groups.items()
                )


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()[:16]


def _exchange(mesh: Mesh, table: bytes, parts: dict[str, bytes]) -> dict[str, dict[str, _Variants]]:
    """Of the ranks that have the same part, only the first sends it."""
    holders: dict[tuple[str, bytes], list[int]] = defaultdict(list)
    for theirs, ranks in mesh._distinct(table).items():
        for labelled_digest in _core.decode_value(theirs).items():
            holders[labelled_digest] += ranks
    mine = {label: parts[label] for (label, _), ranks in holders.items() if ranks[0] == mesh.rank}
    senders = mesh._distinct(_core.encode_value(mine) if mine else b"")
    sent = {rank: _core.decode_value(it) for it, ranks in senders.items() for rank in ranks}
    topics: dict[str, dict[str, _Variants]] = defaultdict(dict)
    for (label, _), ranks in holders.items():
        for name, answer in _core.decode_value(sent[ranks[0]][label]).items():
            topics[label.partition("/")[0]].setdefault(name, []).append((ranks, answer))
    return topics
