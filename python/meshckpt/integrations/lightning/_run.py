"""A run folder whose steps have Lightning's names.

A `Checkpointer` writes the steps. They are numbered by save, since Lightning may save one global step twice, or go
back to an earlier one. Once a step is committed, rank 0 links its names, then removes the names that it displaces,
and only then deletes steps. Each step records all names, so resuming from it can make them as they were.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ..._checkpointer import Checkpointer
from ..._errors import Error
from ..._mesh import Mesh
from ..._options import CheckpointerOptions
from ..._policies import at_steps, keep_all
from ..._reader import PathLike, open
from .._rank_0 import from_rank_0
from . import _links
from ._links import Names
from ._reading import first_good, warn

T = TypeVar("T")

FOLDER = "meshckpt"
_RECORD = "lightning"
_KEPT_TO_RESUME = 2
_OPTIONS = {
    *("background", "max_staging_bytes", "writer", "storage", "check_replicas"),
    *("handle_signals", "preempt_at", "agreement_lag", "on_durable", "on_durable_command"),
}


class _Record(NamedTuple):
    names: Names
    is_resumable: bool


class _Plan(NamedTuple):
    """What a preemption would store. It is made once between two saves, and not at every step."""

    added: Collection[str]
    names: Names
    attributes: dict[str, str]


def run_folder(dirpath: PathLike) -> Path:
    if "://" in str(dirpath):
        raise Error("unsupported", "meshckpt writes to file systems, and this is a URL", str(dirpath))
    return (Path(dirpath).expanduser() / FOLDER).resolve()


def check_options(options: CheckpointerOptions) -> None:
    if refused := sorted(options.keys() - _OPTIONS):
        cause = f"{', '.join(refused)} cannot be given under Lightning, only {', '.join(sorted(_OPTIONS))}"
        raise Error("invalid_argument", cause)


class Run:
    """All but `close_after` is collective."""

    def __init__(self, folder: Path, mesh: Mesh, options: CheckpointerOptions) -> None:
        self.folder = folder
        self._mesh = mesh
        self._on_durable = options.get("on_durable")
        given: Any = {"handle_signals": True, **options, "on_durable": self._publish}
        self._checkpointer = Checkpointer(folder, mesh=mesh, save_policy=at_steps([]), keep_last_n=keep_all, **given)
        self._next = (self._checkpointer.latest_step() or 0) + 1
        self._names: Names = {}
        self._if_preempted: _Plan | None = None
        # Only rank 0 uses these.
        self._records: dict[int, _Record] = {}
        self._changes: dict[int, tuple[list[str], list[str]]] = {}
        self._failure: OSError | None = None
        self._survey()

    def save(self, state: Any, added: Iterable[PathLike], removed: Iterable[PathLike], is_resumable: bool) -> None:
        """Starts to save `state`. Once that is durable it gets the names `added`, and `removed` go."""
        self.wait()
        added, removed = self._names_of(added), self._names_of(removed)
        action = f"save in {self.folder}"
        found = from_rank_0(self._mesh, action, lambda: _links.names_beside(self.folder, [*self._names, *added]))
        names = {name: step for name, step in found.items() if name not in removed}
        record = _Record(names | dict.fromkeys(added, self._next), is_resumable)
        self._expect(record, added, removed)
        self._checkpointer.save(self._next, state, force=True, attributes={_RECORD: json.dumps(record)})
        self._go_on(record.names)

    def save_if_preempted(self, make_state: Callable[[], Any], added: Collection[str]) -> bool:
        """Returns whether it did, once that is durable. Otherwise it is cheap, but raises the failure of a save."""
        if self._checkpointer.preempted():  # `save` has met the signal, perhaps with only a part of the state
            self.save(make_state, added, [], is_resumable=True)
        else:
            if self._if_preempted is None or self._if_preempted.added != added:
                names = self._names_of(added)
                record = _Record(self._names | dict.fromkeys(names, self._next), is_resumable=True)
                self._expect(record, names, [])
                self._if_preempted = _Plan(added, record.names, {_RECORD: json.dumps(record)})
            if not self._checkpointer.save(self._next, make_state, attributes=self._if_preempted.attributes):
                return False
            self._go_on(self._if_preempted.names)
        self.wait()
        return True

    def wait(self) -> None:
        """Returns once the save in flight is durable and has its names."""
        self._checkpointer.wait()
        self._mesh.together(f"name the checkpoint in {self.folder}", self._raise_failure)

    def adopt(self, step: int, damaged: Iterable[Path]) -> None:
        """The run goes on from `step`, which has proved good."""

        def tidy() -> None:
            for path in damaged:
                warn(self._mesh, f"{path} is damaged, and is kept as {_links.set_aside(path)}")
            _links.repair(self.folder, record.names if (record := _record_of(self.folder, step)) else {})

        from_rank_0(self._mesh, f"resume in {self.folder}", tidy)
        self._survey()

    def close(self) -> None:
        try:
            self.wait()
        finally:
            self._checkpointer.close()

    def close_after(self, raised: BaseException) -> None:
        """Local, since the other ranks may never come."""
        self._checkpointer.__exit__(type(raised), raised, None)

    def _names_of(self, paths: Iterable[PathLike]) -> list[str]:
        """Rank 0's, since a name may hold a metric that differs by rank."""
        return from_rank_0(self._mesh, "name a checkpoint", lambda: [_links.name_of(self.folder, it) for it in paths])

    def _expect(self, record: _Record, added: list[str], removed: list[str]) -> None:
        if self._mesh.rank == 0:
            self._records[self._next], self._changes[self._next] = record, (added, removed)
        self._if_preempted = None

    def _go_on(self, names: Names) -> None:
        self._names, self._if_preempted = names, None
        self._next += 1

    def _survey(self) -> None:
        def read() -> Names:
            self._records = {}
            for step in _links.steps_in(self.folder):
                if record := _record_of(self.folder, step):
                    self._records[step] = record
                if sum(it.is_resumable for it in self._records.values()) == _KEPT_TO_RESUME:
                    break
            return _links.names_beside(self.folder, (name for it in self._records.values() for name in it.names))

        self._names, self._if_preempted = from_rank_0(self._mesh, f"open {self.folder}", read), None

    def _publish(self, step: int, path: Path) -> None:
        """On a thread of rank 0."""
        added, removed = self._changes.pop(step)
        try:
            for name in added:
                _links.link(self.folder, name, step)
            for name in set(removed) - set(added):
                _links.remove(self.folder, name)
        except OSError as failure:
            self._failure = failure
            raise
        _links.discard(self.folder, self._unneeded(step))
        if self._on_durable:
            self._on_durable(step, path)

    def _unneeded(self, newest: int) -> list[int]:
        """What stays is what has a name, the steps to resume from, and what had a name when those were saved."""
        steps = [step for step in _links.steps_in(self.folder) if step <= newest]
        records = {step: self._records[step] for step in steps if step in self._records}
        resumable = sorted(step for step, it in records.items() if it.is_resumable)[-_KEPT_TO_RESUME:]
        needed = {newest, *resumable}
        for step in records.keys() - needed:
            del self._records[step]
        tables = [records[step].names for step in needed]
        tables.append(_links.names_beside(self.folder, (name for it in tables for name in it)))
        needed.update(step for it in tables for step in it.values())
        return [step for step in steps if step not in needed]

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise Error("io", str(failure)) from failure


def load_newest(mesh: Mesh, folder: Path, load: Callable[[Path], T], run: Run | None, latest: int | None = None) -> T:
    """Collective. What `load` gives for the newest good step of `folder`, up to `latest`.

    With `run`, training is to go on from it, so steps that hold only a part of the state are passed over.
    """

    def candidates() -> list[int]:
        steps = [it for it in _links.steps_in(folder) if latest is None or it <= latest]
        if run:
            steps = [it for it in steps if (record := _record_of(folder, it)) is None or record.is_resumable]
        if not steps:
            raise Error("not_found", "it has no checkpoint" + (" with all that training needs" if run else ""))
        return steps

    steps = from_rank_0(mesh, f"resume from {folder}", candidates)
    loaded, damaged = first_good(mesh, [_links.step_path(folder, it) for it in steps], load)
    if run and run.folder == folder:
        run.adopt(steps[len(damaged)], damaged)
    return loaded


def load_named(mesh: Mesh, path: Path, load: Callable[[Path], T], run: Run | None) -> T:
    """Collective. As `load(path)`, but a run folder and a link named `last` fall back on earlier steps."""

    def find() -> tuple[str, int | None] | None:
        if path.name.startswith("last") and (target := _links.target_of(path)):
            return str(target[0]), target[1]
        return next(((str(it.resolve()), None) for it in (path, path / FOLDER) if _links.steps_in(it)), None)

    found = from_rank_0(mesh, f"restore {path}", find)
    return load_newest(mesh, Path(found[0]), load, run, found[1]) if found else load(path)


def _record_of(folder: Path, step: int) -> _Record | None:
    """None if its metadata is damaged."""
    try:
        text = open(_links.step_path(folder, step)).metadata.attributes.get(_RECORD)
    except Error as failure:
        if failure.code in ("io", "permission_denied", "out_of_memory"):
            raise
        return None
    return _Record(*json.loads(text)) if text else None
