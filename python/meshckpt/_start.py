"""`start_from`: what fills the state of a run that has no step of its own."""

from __future__ import annotations

import os
from typing import Any

from . import _core, _log
from ._engine import action_on
from ._errors import Error
from ._mesh import Mesh
from ._options import CheckpointerOptions, RestoreOptions
from ._reader import PathLike, Reader
from ._state.walk import Walk, native_restore_options


class Start:
    """All but its making is collective."""

    def __init__(self, mesh: Mesh, path: PathLike, options: RestoreOptions) -> None:
        if not os.fspath(path):
            raise Error("invalid_argument", "start_from is empty: give a path, or None")
        native_restore_options(options)  # a mistake shows now, even if the run has steps
        if (options.get("step") or 0) < 0:
            raise Error("invalid_argument", "the step of start_options cannot be negative")
        self._mesh = mesh
        self._action = action_on("start from", path)
        self._options = options
        self._may_save = False

    @staticmethod
    def of(mesh: Mesh, options: CheckpointerOptions) -> Start | None:
        path = options.get("start_from")
        return None if path is None else Start(mesh, path, options.get("start_options") or {})

    def check_before_save(self, run: _core.Checkpointer) -> None:
        """A first step from a state that was never filled would hide `start_from` for good."""
        self._may_save = self._may_save or run.has_steps()
        if not self._may_save:
            raise Error("invalid_argument", "call restore before the first save", action=self._action)

    def restore(self, run: _core.Checkpointer, state: Any, given: RestoreOptions) -> tuple[int, Any, dict[str, Any]]:
        """The step, the restored state, and the fields of the report."""
        mesh, options = self._mesh, given | self._options
        preset, options["step"] = self._options.get("step"), None
        native_options = mesh.together(self._action, lambda: native_restore_options(options))
        wanted = preset if given.get("step") is None else given["step"]
        try:
            path, step = run.find_start(wanted)
            reader = Reader(_core.Reader.open_together(mesh._native, path))
        except Error as error:
            raise Error(error.code, error.cause, error.subject, error.rank, self._action) from error.__cause__
        step = next((it for it in (step, reader.metadata.step, preset) if it is not None), None)
        if wanted not in (None, step):
            found = "it has no step number" if step is None else f"it is step {step}"
            raise Error("not_found", f"there is no step {wanted}: {found}", action=self._action)

        walk = Walk.for_restore(mesh, action_on("restore", path), state, reader, options)
        report = _core.restore(os.fspath(path), walk.native, native_options) | {"tier": "start_from"}
        tree = walk.finish(report)
        if step is None and mesh.rank == 0:
            advice = 'give its number as "step" in start_options'
            _log.emit("warning", f"{path} has no step number, so the run starts at step 0  ({advice})", {})
        run.note_start(step or 0)
        self._may_save = True
        return step or 0, tree, report
