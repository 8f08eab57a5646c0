from __future__ import annotations

import math
import os
import time
import warnings
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict
from datetime import datetime
from pathlib import Path
from types import TracebackType
from typing import TYPE_CHECKING, Any

from . import _core
from ._engine import action_on
from ._errors import Error
from ._mesh import Mesh, world_mesh
from ._options import CheckpointerOptions, Metrics, ProgressCallback, RestoreOptions, plain_attributes, plain_metrics
from ._policies import Better, KeepBest, is_higher
from ._process.shutdown import before_exit
from ._process.signals import shield_forks, stop_shielding_forks
from ._reader import PathLike, Reader
from ._reports import RestoreReport, StepReport
from ._start import Start
from ._state.remembered import Memory
from ._state.walk import Walk, evaluated, native_restore_options

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

_WAIT_INTERVAL = 1.0
"""Long waits are cut into this many seconds, between which Python can act on Ctrl-C."""


class _Session:
    """What must last until the checkpointer is closed, even if the caller drops it or the interpreter ends."""

    def __init__(self, native: _core.Checkpointer) -> None:
        self.native = native
        self.borrowed: list[_core.State] = []
        self.memory = Memory()
        before_exit.append(self.wait_until_staged)

    def release_if_staged(self) -> None:
        if self.borrowed and self.native.staged():
            self.borrowed.clear()

    def wait_until_staged(self) -> None:
        if self.borrowed:
            self.native.wait_until_staged()
            self.borrowed.clear()

    def end(self, how: Callable[[], None]) -> None:
        try:
            how()
        finally:
            self.wait_until_staged()
            self.memory = Memory()  # it refers to device meshes
            stop_shielding_forks(self)
            if self.wait_until_staged in before_exit:
                before_exit.remove(self.wait_until_staged)


class Checkpointer:
    """Keeps the numbered checkpoints of one training run, as folders `step_00000100` of one run folder.

    Use it in a `with` block, or call `close`. Collective calls must come in the same order on all ranks, and raise the
    same `Error` on every rank. At most one save is in flight, and its failure is raised by a later call.

    Wherever a state is taken, a function that returns one will do.
    """

    def __init__(self, dir: PathLike, *, mesh: Mesh | None = None, **options: Unpack[CheckpointerOptions]) -> None:
        """Collective. Without `mesh`, all ranks of the job take part."""
        self._open = False
        self._stalls: deque[tuple[int, float]] = deque(maxlen=2)  # the save in flight, and the one before
        self._local_stalls: deque[tuple[int, float]] = deque(maxlen=2)  # likewise, of steps that were only local
        self._restored: dict[str, Any] = {}  # the last restore's report, with what the walk has added
        self._mesh = mesh or world_mesh()
        native_options, self._start = self._mesh.together(
            "open the run folder", lambda: (self._native_options(dir, options), Start.of(self._mesh, options))
        )
        self._native = _core.Checkpointer(self._mesh._native, native_options)
        self._session = _Session(self._native)
        self._process = os.getpid()
        self._open = True
        if options.get("handle_signals"):
            shield_forks(self._session)

    def prepare(self, state: Any) -> None:
        """Collective, and optional. Does now what the first save of a state with these arrays would do in its stall.

        It plans, takes and pins the buffers, and starts NCCL if the save needs it. It stores nothing.
        """
        try:
            self._native.prepare(lambda: self._lend("prepare to save", state))
        finally:
            self._session.release_if_staged()

    def save(
        self,
        step: int,
        state: Any,
        *,
        force: bool = False,
        metrics: Metrics | None = None,
        attributes: Mapping[str, str] | None = None,
        progress: ProgressCallback | None = None,
    ) -> bool:
        """Collective. Saves `state` as `step` if the policy, `force` or a preemption says so; returns whether it did.

        It also saves a local step if the local policy says so, which does not make it return True. Only for a save is
        `state` looked at, and are its objects asked for their state.
        """
        if self._start:
            self._start.check_before_save(self._native)
        began = time.perf_counter()
        metadata, mistake = self._checked_metadata(metrics, attributes)
        checked = time.perf_counter()
        lent = False

        def checked_state() -> Any:
            if mistake:
                raise mistake
            return evaluated(state)

        def make_state() -> _core.State:
            nonlocal began, lent
            lent = True
            began += time.perf_counter() - checked  # the wait for the save before is no part of the stall
            return self._lend(f"save step {step}", checked_state)

        try:
            saved = self._native.save(step, make_state, {"force": force, "progress": progress, **metadata})
        finally:
            self._session.release_if_staged()
        if saved or lent:
            self._allow_donation()
            (self._stalls if saved else self._local_stalls).append((step, time.perf_counter() - began))
        if mistake:
            warnings.warn(f"{mistake}: a save would fail", RuntimeWarning, stacklevel=2)
        return saved

    def restore(self, state: Any, **options: Unpack[RestoreOptions]) -> tuple[int | None, Any]:
        """Collective. Fills `state` from `step` or else the latest good step; returns that step and the restored state.

        In a run with no step it fills `state` from `start_from`, or without that returns None and `state`, untouched.
        """
        skips_own = self._start and not self._native.has_steps() and options.get("step") is not None
        step, restored = (None, None) if skips_own else self._restore(state, options, None)
        if step is None and self._start:
            step, restored, self._restored = self._start.restore(self._native, state, options)
        return step, evaluated(state) if step is None else restored

    def restore_next(
        self, state: Any, timeout: float = math.inf, **options: Unpack[RestoreOptions]
    ) -> tuple[int | None, Any]:
        """Collective, for evaluators. As `restore`, but waits for the first step past the one last restored."""
        for seconds in _wait_intervals(timeout):
            step, restored = self._restore(state, options, seconds)
            if step is not None:
                return step, restored
        return None, evaluated(state)

    def wait_for_step(self, after: int | None = None, timeout: float = math.inf) -> int | None:
        """Collective, for evaluators. Waits for a step past `after` and returns the first, or None after `timeout`."""
        steps = (self._native.wait_for_step(after, seconds) for seconds in _wait_intervals(timeout))
        return next((step for step in steps if step is not None), None)

    def roll_back(self, step: int) -> None:
        """Collective. Deletes every step after `step`. A crash leaves all of them or none."""
        self._native.roll_back(step)

    def steps(self) -> list[int]:
        """Collective. The committed steps, ascending. It does not wait for the save in flight."""
        return self._native.steps()

    def local_steps(self) -> list[int]:
        """Collective. The local steps whose files on this job's hosts list every block, ascending."""
        return self._native.local_steps()

    def latest_step(self) -> int | None:
        """Collective."""
        return self._native.latest_step()

    def best_step(self, metric: str, better: Better) -> int | None:
        """Collective. Of the steps that were saved with `metric`, the best."""
        return self._native.best_step(metric, is_higher(better))

    def path(self, step: int) -> Path:
        """Local. Where `step` is or would be."""
        return self._native.path(step)

    def wait_until_staged(self) -> None:
        """Local. Returns once the save in flight no longer reads the caller's arrays, and lets go of them."""
        self._session.wait_until_staged()

    def poll(self) -> bool:
        """Collective, and cheap. Advances the save in flight; True, on all ranks alike, once there is none."""
        try:
            return self._native.poll()
        finally:
            self._session.release_if_staged()

    def wait(self) -> None:
        """Collective. Returns once the save in flight is durable, and the hooks and retention have ended."""
        try:
            self._native.wait()
        finally:
            self._session.release_if_staged()

    def request_preemption(self) -> None:
        """Local, and safe in any thread or signal handler. Asks for a preemption, as a signal does."""
        self._native.request_preemption()

    def preempted(self) -> bool:
        """Local. Turns true on all ranks inside the `save` that answers a preemption, once that step is durable."""
        return self._native.preempted()

    def last_report(self) -> StepReport | None:
        """Local. The last save that all ranks know to be durable."""
        return _step_report(self._native.last_report(), dict(self._stalls))

    def last_local_report(self) -> StepReport | None:
        """Local. The last local save that all ranks know to have all its copies."""
        return _step_report(self._native.last_local_report(), dict([*self._stalls, *self._local_stalls]))

    def last_restore_report(self) -> RestoreReport | None:
        """Local."""
        return RestoreReport(**self._restored) if self._restored else None

    def close(self) -> None:
        """Collective. Waits for the save in flight, and raises what failed. A second call does nothing.

        A local step that is newer than all in the run folder is first saved there.
        """
        self._open = False
        self._session.end(self._native.close)

    def abandon(self) -> None:
        """Local. Closes without waiting for any other rank, for a rank that is failing."""
        self._open = False
        self._session.end(self._native.abandon)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, raised: BaseException | None, trace: TracebackType | None
    ) -> None:
        """Closes; but abandons on an exception, since the other ranks may never come."""
        leaving = isinstance(raised, SystemExit) and (raised.code in (None, 0) or self.preempted())
        if raised is None or leaving:
            self.close()
        elif self._mesh.size > 1 or not isinstance(raised, Exception):
            self.abandon()
        else:
            try:
                self.close()
            except Error as failure:
                warnings.warn(str(failure), RuntimeWarning, stacklevel=2)

    def __del__(self) -> None:
        # Ranks collect garbage at different times, so only a lone rank can close here. Otherwise MPI_Finalize does.
        if self._open and self._mesh.size == 1 and self._process == os.getpid():
            self.close()

    def _lend(self, action: str, state: Any) -> _core.State:
        """Collective. The state as the engine takes it, kept alive until `release_if_staged` finds it unused."""
        self._session.release_if_staged()
        native = Walk.for_save(self._mesh, action, state, self._session.memory).native
        self._session.borrowed.append(native)
        return native

    def _allow_donation(self) -> None:
        """On a GPU, a JAX step that donates a borrowed array raises. So such a save does not return before its copy."""
        if any(state.prevents_donation for state in self._session.borrowed):
            self._session.wait_until_staged()

    def _native_options(self, dir: PathLike, options: CheckpointerOptions) -> _core.CheckpointerOptions:
        self._mesh._require_one_job()
        given: dict[str, Any] = dict(options)
        if isinstance(given.get("keep_best"), KeepBest):
            given["keep_best"] = asdict(given["keep_best"])
        if isinstance(given.get("preempt_at"), datetime):
            given["preempt_at"] = given["preempt_at"].timestamp()
        return _core.CheckpointerOptions(os.fsdecode(dir), given)

    def _checked_metadata(
        self, metrics: Metrics | None, attributes: Mapping[str, str] | None
    ) -> tuple[Any, Error | None]:
        """A mistake is returned, to be raised once all ranks can hear of it."""
        try:
            return {"metrics": plain_metrics(metrics), "attributes": plain_attributes(attributes)}, None
        except Error as mistake:
            if self._mesh.size == 1:
                raise
            return {}, mistake

    def _restore(self, state: Any, options: RestoreOptions, next_within: float | None) -> tuple[int | None, Any]:
        attempt: list[Walk] = []

        def make_state(path: Path) -> _core.State:
            attempt.clear()
            for_adapters = bool(options.get("adapters"))
            reader = Reader(_core.Reader.open_together(self._mesh._native, path, reads_all_blobs=for_adapters))
            attempt.append(Walk.for_restore(self._mesh, action_on("restore", path), state, reader, options))
            return attempt[0].native

        native_options = self._mesh.together("restore", lambda: native_restore_options(options))
        try:
            step = self._native.restore(make_state, native_options, next_within)
        finally:
            self._session.release_if_staged()
        report = self._native.last_restore_report()
        if step is None or report is None:
            return None, None
        self._restored = report
        return step, attempt[0].finish(report)


def _step_report(fields: dict[str, Any] | None, stalls: Mapping[int, float]) -> StepReport | None:
    """`stalls` has, by step, how long the whole call of `save` took."""
    if fields is None:
        return None
    fields["stall_seconds"] = stalls.get(fields["step"], fields["stall_seconds"])
    fields["seconds"] = max(fields["seconds"], fields["stall_seconds"])
    return StepReport(**fields)


def _wait_intervals(timeout: float) -> Iterator[float]:
    """Counted and not timed, so that all ranks make the same number of calls."""
    while timeout > _WAIT_INTERVAL:
        yield _WAIT_INTERVAL
        timeout -= _WAIT_INTERVAL
    yield float(timeout)
