"""A state during one collective call. Whatever fails on one rank here fails alike on all."""

from __future__ import annotations

import hashlib
from typing import Any

from .. import _core
from .._custom_adapters import native_adapter
from .._errors import Error
from .._mesh import Mesh
from .._objects.containers import accessor_of, branch_of
from .._objects.values import Unpacker
from .._options import RestoreOptions
from .._reader import Reader
from .nodes import Entries, Outcome
from .parser import Parser
from .stored import Names, Stored


class Walk:
    """One pass over a state: `for_save`, or `for_restore` and then `finish`."""

    def __init__(self, mesh: Mesh, action: str, state: Any) -> None:
        """Local."""
        mesh._require_one_job()
        self._mesh = mesh
        self._action = action
        parser = Parser()
        self._root = parser.parse(evaluated(state))
        self._immutable = parser.immutable
        self._entries = Entries(mesh, _core.State(mesh._native), parser.arrays)

    @property
    def native(self) -> _core.State:
        """It holds the exports of all arrays."""
        return self._entries.native

    @staticmethod
    def for_save(mesh: Mesh, action: str, state: Any) -> Walk:
        """Collective."""

        def collect() -> Walk:
            walk = Walk(mesh, action, state)
            walk._root.save(walk._entries)
            return walk

        return mesh.together(action, collect)._with_positions_checked()

    @staticmethod
    def for_restore(mesh: Mesh, action: str, state: Any, reader: Reader, options: RestoreOptions) -> Walk:
        """Collective."""

        def collect() -> Walk:
            walk = Walk(mesh, action, state)
            walk._root.request(walk._entries, Stored(reader, options))
            return walk

        return mesh.together(action, collect)._with_positions_checked()

    def finish(self, report: dict[str, Any], in_place: bool = True) -> Any:
        """Collective. Hands the restored values to the state, and returns it."""
        in_place = in_place and not self._immutable
        outcome = Outcome(self.native, Names(report["restored"] + report["adapted"]), in_place, Unpacker(in_place))
        return self._mesh.together(self._action, lambda: self._root.finish(outcome))

    def _with_positions_checked(self) -> Walk:
        if self._mesh.size == 1:
            return self
        try:
            self._mesh.barrier(hashlib.sha256(ascii(self._entries.positional).encode()).hexdigest())
        except Error as error:
            if error.code != "invalid_argument":
                raise
            raise Error(
                "invalid_argument",
                "optimizer state is keyed by integers, and the ranks hold different parameters, so one key would stand "
                "for several. Put the optimizer itself in the state, beside its model: it is then stored by name",
                action=self._action,
            ) from None
        return self


def evaluated(state: Any) -> Any:
    """A function that makes the state is called. A model, though it can be called, is a state already."""
    return state() if callable(state) and not accessor_of(state) and not branch_of(state) else state


def native_restore_options(options: RestoreOptions) -> _core.RestoreOptions:
    return _core.RestoreOptions({**options, "adapters": [native_adapter(it) for it in options.get("adapters") or ()]})
