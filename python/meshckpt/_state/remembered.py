"""Arrays that are just as they were in the last save, which then need no nodes."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .. import _core
from .nodes import Entries, Node
from .survey import Answers


class Forms(NamedTuple):
    """What a framework says of many arrays at once."""

    description: Any
    """Equal only for arrays of the same dtypes, shapes, shardings and addresses. It keeps no array's memory alive."""
    owners: object
    """It does keep their memory alive."""
    synchronize: Callable[[], object]
    """Makes the engine wait for the work that produces them."""


@dataclass
class Record:
    """What some nodes have answered and added."""

    answers: Answers
    annotation: tuple[str | None, str] | None = None
    tensors: _core.Tensors | None = None


class Memory:
    """The records of a series of saves. Each lasts for as long as every save uses it."""

    def __init__(self) -> None:
        self._before: dict[Any, Any] = {}
        self._now: dict[Any, Any] = {}

    def begin_save(self) -> None:
        self._before, self._now = self._now, {}

    def recall(self, key: Any, description: Any, make: Callable[[], Any]) -> Any:
        """What `make` gave in the last save, if the description is the same."""
        known = self._now.get(key) or self._before.get(key)
        self._now[key] = known if known is not None and known[0] == description else (description, make())
        return self._now[key][1]


class RememberedNode(Node):
    """For a save: the nodes that `make` gives, which must depend on nothing but `forms` and `label`.

    `others` are those beside them that cannot be remembered.
    """

    def __init__(
        self,
        names: Sequence[str],
        forms: Forms,
        label: Any,
        make: Callable[[], Node],
        others: Sequence[Node],
        memory: Memory,
    ) -> None:
        self.name = names[0]
        self.parts = others
        self._description = names, label, forms.description
        self._forms = forms
        self._make = make
        self._made: Node | None = None
        self._memory = memory

    def survey(self, answers: Answers) -> None:
        self._record = self._memory.recall(self.name, self._description, lambda: self._new_record(answers))
        answers.include(self.name, self._record.answers)
        super().survey(answers)

    def save(self, entries: Entries) -> None:
        record, annotation = self._record, (entries.anchor, entries.structure)
        if record.tensors is None or record.annotation != annotation:
            tensors = _core.Tensors()
            self._node().save(dataclasses.replace(entries, native=tensors))  # type: ignore[arg-type]
            record.tensors, record.annotation = tensors, annotation
        self._forms.synchronize()
        entries.native.add_tensors(record.tensors, self._forms.owners)
        super().save(entries)

    def _node(self) -> Node:
        self._made = self._made or self._make()
        return self._made

    def _new_record(self, like: Answers) -> Record:
        answers = Answers(like.saving, like.mesh, ())
        self._node().survey(answers)
        return Record(answers)
