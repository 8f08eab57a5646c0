"""Preemption signals reach every process of a job, and its workers must outlive them until the state is saved."""

from __future__ import annotations

import multiprocessing
import os
import sys
from collections.abc import Callable

from .. import _core

_reasons: set[object] = set()
"""Who wants the handlers now. While anybody does, forked children are shielded."""


def install_signal_handlers() -> None:
    """Local. Handles SIGUSR1 and SIGTERM from now on, and keeps a preemption for the first `Checkpointer`.

    Call it before any worker is forked: processes forked later survive those signals too. Displacing another
    handler gives a warning.
    """
    _core.install_signal_handlers()
    shield_forks(install_signal_handlers)


def shield_worker(worker_id: int = 0) -> None:
    """Makes this process ignore SIGUSR1, and SIGTERM unless the process that started it sends it or is gone.

    It is a `worker_init_fn` for a `DataLoader` whose workers are spawned, or forked before the handlers are installed.
    """
    parent = multiprocessing.parent_process()
    _core.shield_worker(parent.pid if parent and parent.pid else os.getppid(), True)


def shield_forks(reason: object) -> None:
    _reasons.add(reason)


def stop_shielding_forks(reason: object) -> None:
    _reasons.discard(reason)


def _after_fork() -> None:
    if not _reasons:
        return
    trainer = os.getppid()
    _core.shield_worker(trainer, False)
    # A DataLoader worker starts by installing a fatal SIGTERM handler. This changes the child's copy of torch only.
    handling = sys.modules.get("torch.utils.data._utils.signal_handling")
    install: Callable[[], None] | None = getattr(handling, "_set_worker_signal_handlers", None)
    if install is not None:

        def install_and_shield() -> None:
            install()
            _core.shield_worker(trainer, True)

        vars(handling)["_set_worker_signal_handlers"] = install_and_shield


os.register_at_fork(after_in_child=_after_fork)
