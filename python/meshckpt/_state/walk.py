"""A state during one collective call. Whatever fails on one rank here fails alike on all."""

from __future__ import annotations

from collections.abc import Callable, Iterable, MutableMapping
from typing import Any

from .. import _core, _log
from .._custom_adapters import native_adapter
from .._errors import Error
from .._mesh import Mesh
from .._objects.containers import accessor_of, registered_branch
from .._objects.unpacking import Unpacker
from .._options import RestoreOptions
from .._reader import STRUCTURE, Reader
from .nodes import Entries, Node, Outcome
from .parser import Parser
from .remembered import Memory
from .stored import Names, Stored
from .survey import Answers, Survey
from .tying import tie_up


class Walk:
    """One pass over a state: `for_save`, or `for_restore` and then `finish`."""

    _parser: Parser
    _root: Node

    def __init__(self, mesh: Mesh, action: str, saving: bool) -> None:
        self._mesh = mesh
        self._action = action
        self._entries = Entries(mesh, _core.State(mesh._native), saving)
        self._unstored_ties: dict[str, str] = {}

    @property
    def native(self) -> _core.State:
        """It holds the exports of all arrays."""
        return self._entries.native

    @staticmethod
    def for_save(mesh: Mesh, action: str, state: Any, memory: Memory | None = None) -> Walk:
        """Collective."""
        if memory:
            memory.begin_save()
        walk = Walk(mesh, action, saving=True)
        split: set[str] = set()
        survey = walk._survey(split, lambda: walk._parse(state, None, memory))
        while not survey.to_split <= split:
            split |= survey.to_split
            survey = walk._survey(split)

        def add_entries() -> None:
            if survey.encoded_structure:
                walk._entries.anchor, walk._entries.structure = survey.anchor, survey.encoded_structure
                if survey.anchor is None:
                    walk.native.add_value(STRUCTURE, survey.encoded_structure)
            walk._root.save(walk._entries)

        mesh.together(action, add_entries)
        return walk

    @staticmethod
    def for_restore(
        mesh: Mesh, action: str, state: Any, reader: Reader, options: RestoreOptions, wrappers: Iterable[str] = ()
    ) -> Walk:
        """Collective. `wrappers` are more parts of dotted keys that do not matter."""
        walk = Walk(mesh, action, saving=False)
        survey = walk._survey(set(), lambda: walk._parse(state, Stored(mesh, reader, options, wrappers)))

        def add_entries() -> None:
            stored = walk._parser.stored
            assert stored is not None
            stored.held_by_all = survey.held_by_all
            walk._unstored_ties = tie_up(walk._root.arrays(), stored)
            walk._root.request(walk._entries, stored)
            if stored.structure_entry:
                walk.native.add_value(stored.structure_entry, None)

        mesh.together(action, add_entries)
        return walk

    def finish(self, report: dict[str, Any], in_place: bool = True) -> Any:
        """Collective. Hands the restored values to the state, and returns it. Completes `report`."""
        assert self._parser.stored is not None
        for listed in ("restored", "adapted", "kept", "ignored"):
            report[listed] = [name for name in report[listed] if name != self._parser.stored.structure_entry]
        filled = {*report["restored"], *report["adapted"]}
        tied = [name for name, leader in self._unstored_ties.items() if leader in filled]
        report["restored"] = sorted(report["restored"] + tied)
        in_place = in_place and not self._parser.immutable
        outcome = Outcome(self.native, Names([*filled, *tied]), in_place, Unpacker(in_place))
        buffers = {name: it for name, it in self._parser.unsaved_buffers.items() if outcome.touched(it[0])}
        report["unsaved_buffers"] = sorted(buffers)
        if on_meta := sorted(name for name, (_, has_memory) in buffers.items() if not has_memory):
            outcome.warnings.append(
                f"no checkpoint has these buffers, and they are still on meta: {', '.join(on_meta)}"
            )
        tree = self._mesh.together(self._action, lambda: self._root.finish(outcome))
        warnings = self._mesh._distinct(_core.encode_value(outcome.warnings) if outcome.warnings else b"")
        if self._mesh.rank == 0:
            for warning in dict.fromkeys(it for each in warnings for it in _core.decode_value(each)):
                _log.emit("warning", warning, {})
        return tree

    def _parse(self, state: Any, stored: Stored | None, memory: Memory | None = None) -> None:
        self._mesh._require_one_job()
        self._parser = Parser(self._mesh.size, stored, memory)
        self._root = self._parser.parse(evaluated(state))

    def _survey(self, split: set[str], first: Callable[[], None] = lambda: None) -> Survey:
        def answer() -> dict[str, bytes]:
            first()
            answers = Answers(self._entries.saving, self._mesh, split)
            self._root.survey(answers)
            return answers.encoded()

        survey = Survey.of(self._mesh, self._mesh.together(self._action, answer))
        if not survey.positions_agree:
            raise Error(
                "invalid_argument",
                "optimizer state is keyed by integers, and the ranks hold different parameters, so one key would stand "
                "for several. Put the optimizer itself in the state, beside its model: it is then stored by name",
                action=self._action,
            )
        return survey


def evaluated(state: Any) -> Any:
    """A function that makes the state is called. A model, though it can be called, is a state already."""
    if not callable(state) or isinstance(state, MutableMapping | list | tuple):
        return state
    return state if accessor_of(state) or registered_branch(state) else state()


def native_restore_options(options: RestoreOptions) -> _core.RestoreOptions:
    return _core.RestoreOptions({**options, "adapters": [native_adapter(it) for it in options.get("adapters") or ()]})
