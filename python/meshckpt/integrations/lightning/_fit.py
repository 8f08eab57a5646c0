"""The saves of one `fit`, for all of its `ModelCheckpoint`s together.

They only note what they want saved and removed. Once the last of them has had its turn in a hook, one save serves
all. So `last` costs no second save, which would have to wait for the first.
"""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from lightning.fabric.plugins.environments import SLURMEnvironment
from lightning.pytorch.utilities.exceptions import SIGTERMException

from ..._options import CheckpointerOptions
from ._position import Position
from ._reading import warn
from ._run import Run, run_folder
from ._strategy import StrategyHooks
from ._trainer_state import as_state


class Fit:
    """Its making and its methods are collective, but for those that say otherwise."""

    def __init__(self, trainer: Any, callbacks: Sequence[Any], options: CheckpointerOptions, skips: bool) -> None:
        self.callbacks = callbacks
        self._trainer = trainer
        self._hooks = StrategyHooks.of(trainer)
        self._run = self._hooks.run = Run(run_folder(callbacks[0].dirpath), self._hooks.mesh, options)
        self.position = Position(trainer, self._hooks.mesh, skips)
        self.added: list[str] = []
        self._removed: list[str] = []
        self._is_weights_only = True
        self._askers: list[Any] = []
        self._to_announce: list[Any] = []
        self._loop = trainer.fit_loop.epoch_loop
        self._loop.on_advance_end = self._end_batch
        if options.get("handle_signals", True):
            self._take_signals()

    def add(self, callback: Any, path: str) -> None:
        """Local."""
        self.added.append(path)
        self._askers.append(callback)
        self._is_weights_only = self._is_weights_only and callback.save_weights_only

    def remove(self, path: str) -> None:
        """Local."""
        self._removed.append(path)

    def save(self) -> None:
        """Saves what was noted, if anything."""
        if self.added:
            self.wait()
            added, removed, is_weights_only = self.added, self._removed, self._is_weights_only
            self._to_announce = self._askers
            self.added, self._removed, self._askers, self._is_weights_only = [], [], [], True
            self._run.save(lambda: self._state(is_weights_only), added, removed, not is_weights_only)

    def stop_if_preempted(self) -> None:
        lasts = [it.last_model_path for it in self.callbacks if it.save_last and not it.save_weights_only]
        if self._run.save_if_preempted(self._state, lasts):
            self.close()
            warn(self._hooks.mesh, f"preempted: step {self._trainer.global_step} is saved in {self._run.folder}")
            raise SIGTERMException

    def wait(self) -> None:
        self._run.wait()
        callbacks, self._to_announce = dict.fromkeys(self._to_announce), []
        for logger in self._trainer.loggers if self._trainer.is_global_zero else ():
            for callback in callbacks:
                logger.after_save_checkpoint(weakref.proxy(callback))

    def close(self) -> None:
        self.wait()
        self._release()
        self._run.close()

    def close_after(self, raised: BaseException) -> None:
        """Local."""
        self._release()
        self._run.close_after(raised)

    def _state(self, is_weights_only: bool = False) -> dict[str, Any]:
        return as_state(
            self._trainer._checkpoint_connector.dump_checkpoint(is_weights_only), self._trainer.lightning_module
        )

    def _end_batch(self, fetcher: Any) -> None:
        """No callback's hook comes after the module's own, the batch's logging and its validation."""
        type(self._loop).on_advance_end(self._loop, fetcher)
        # No checkpoint has gradients. And the Tuner runs the loop without the callbacks.
        is_between_steps = not self._loop._should_accumulate() and not self._loop._is_training_done
        if is_between_steps and self.callbacks[0] in self._trainer.callbacks:
            self.stop_if_preempted()

    def _take_signals(self) -> None:
        """Lightning's handlers would displace meshckpt's, and they start collectives on whichever rank is signalled."""
        self._trainer._signal_connector.register_signal_handlers = lambda: None
        environment = self._trainer._accelerator_connector.cluster_environment
        if isinstance(environment, SLURMEnvironment) and environment.auto_requeue:
            warn(
                self._hooks.mesh,
                "a preemption saves and ends the job, and Lightning does not requeue it  (requeue in the batch script, "
                'resume with ckpt_path="last", and pass plugins=[SLURMEnvironment(auto_requeue=False)])',
            )

    def _release(self) -> None:
        self._hooks.run = None
        self.position.release()
        del self._loop.on_advance_end
        vars(self._trainer._signal_connector).pop("register_signal_handlers", None)
        for callback in self.callbacks:
            callback._fit = None
