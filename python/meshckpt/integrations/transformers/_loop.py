"""One call of `train`: where it starts, where it stands in the data, and when it saves."""

from __future__ import annotations

from typing import Any

from transformers.trainer_utils import has_length

from ..._checkpointer import Checkpointer
from ._run import best_metric_name
from ._state import Position, StoredState


class Loop:
    dataloader: Any
    prepared: Any
    """The wrapped model and its loader."""
    stored: StoredState

    def __init__(self, trainer: Any, checkpointer: Checkpointer, step: int | None) -> None:
        """`step` is the one to restore, in place of the latest."""
        self.checkpointer = checkpointer
        self.restored_from: str | None = None
        self._trainer = trainer
        self._wanted = step
        self._offered: int | None = None

    def begin(self, steps_per_epoch: int, start: tuple[int, int], is_loaded: bool) -> tuple[int, int]:
        """Collective. Restores, unless transformers has. `start` and the result are an epoch and the batches done."""
        trainer, args = self._trainer, self._trainer.args
        self.stored = StoredState(trainer)
        position = Position(start[0], start[1] // args.gradient_accumulation_steps)
        if not is_loaded and (restored := self.stored.restore(self.checkpointer, self._wanted)):
            step = trainer.state.global_step
            self.restored_from = str(self.checkpointer.path(step))
            position = Position(step // steps_per_epoch, 0) if args.ignore_data_skip else restored
        self._steps_per_epoch = steps_per_epoch
        self._epoch, self._step_before_epoch = position.epoch, trainer.state.global_step - position.steps
        if trainer.state.global_step >= trainer.state.max_steps:  # transformers would take one step more
            return trainer.state.num_train_epochs, 0
        return position.epoch, position.steps * args.gradient_accumulation_steps

    def begin_epoch(self, epoch: int) -> None:
        if epoch != self._epoch:
            self._epoch, self._step_before_epoch = epoch, self._trainer.state.global_step

    def is_epoch_over(self) -> bool:
        return self._trainer.control.should_epoch_stop or self._steps_in_epoch() >= self._steps_per_epoch

    def offer_step(self) -> None:
        """Collective. Lets the `Checkpointer` save for reasons of its own, and ends the job after a preemption."""
        step = self._trainer.state.global_step
        if self._offered != step:
            self.save(force=False)
        if self.checkpointer.preempted():
            self.stored.warn(f"preempted: step {step} is saved, and the job ends")
            raise SystemExit(0)

    def save(self, force: bool) -> None:
        """Collective."""
        state = self._trainer.state
        step = self._offered = state.global_step
        metrics = {}
        # Only a step that the Trainer found the best so far has the metric, so retention keeps the one that it names.
        if force and state.best_global_step == step:
            metrics[best_metric_name(self._trainer.args)] = state.best_metric
            state.best_model_checkpoint = str(self.checkpointer.path(step))
        self.checkpointer.save(step, lambda: self.stored.to_save(self._position()), force=force, metrics=metrics)

    def _steps_in_epoch(self) -> int:
        return self._trainer.state.global_step - self._step_before_epoch

    def _position(self) -> Position:
        # Data without a length count as one epoch of max_steps, which a later job may raise.
        has_end = self._trainer.control.should_epoch_stop or has_length(self.dataloader)
        if has_end and self.is_epoch_over():
            return Position(self._epoch + 1, 0)
        return Position(self._epoch, self._steps_in_epoch())
