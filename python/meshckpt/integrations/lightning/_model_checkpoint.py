from __future__ import annotations

import itertools
from pathlib import Path
from typing import Any

from lightning.pytorch import callbacks

from ..._errors import Error
from ..._options import CheckpointerOptions
from ._fit import Fit
from ._links import steps_in, target_of
from ._run import check_options, run_folder
from ._strategy import StrategyHooks

_POSITION = "meshckpt_position"


class ModelCheckpoint(callbacks.ModelCheckpoint):  # type: ignore[misc]
    """Lightning's `ModelCheckpoint`, with meshckpt behind it and behind `ckpt_path` and `trainer.save_checkpoint`.

    It saves in the background. A checkpoint's name is a symbolic link, which appears once the checkpoint is durable.
    SIGTERM or SIGUSR1 on any rank makes all ranks save, and raise Lightning's `SIGTERMException` out of `fit`.
    """

    def __init__(
        self, *args: Any, options: CheckpointerOptions | None = None, skip_seen_batches: bool = True, **kwargs: Any
    ) -> None:
        """`options` are for the `meshckpt.Checkpointer`. With `skip_seen_batches`, a run that resumes within an epoch
        first reads past the batches that it has trained on, unless a loader has a state. The rest is Lightning's.
        """
        super().__init__(*args, **kwargs)
        self._options = options or {}
        check_options(self._options)
        self._skips_seen_batches = skip_seen_batches
        self._fit: Fit | None = None

    def setup(self, trainer: Any, pl_module: Any, stage: str) -> None:
        super().setup(trainer, pl_module, stage)
        if self.save_on_exception and trainer.world_size > 1:
            raise Error(
                "unsupported", "save_on_exception would hang, since a save needs the ranks that have not failed"
            )
        StrategyHooks.of(trainer)
        ours = [it for it in trainer.callbacks if isinstance(it, ModelCheckpoint)]
        if stage == "fit" and self is ours[-1] and not trainer.fast_dev_run:
            given = [it._options for it in ours if it._options]
            if any(it != given[0] for it in given):
                raise Error("invalid_argument", "the ModelCheckpoints save together, so give options to only one")
            fit = Fit(trainer, ours, given[0] if given else {}, all(it._skips_seen_batches for it in ours))
            for callback in ours:
                callback._fit = fit

    def on_fit_start(self, trainer: Any, pl_module: Any) -> None:
        if fit := self._fit_if_last():
            fit.position.note_first_epoch()

    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        super().on_train_start(trainer, pl_module)
        # Or else the step that was just resumed is saved again, amid the gradients that accumulate for the next.
        if trainer.ckpt_path:
            self._last_global_step_saved = trainer.global_step
        if self._fit and self.save_last and not self.last_model_path:
            self.last_model_path: str = self._free_name_for_last(trainer)  # a preemption may be the first to use it

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_end(trainer, pl_module, outputs, batch, batch_idx)
        if fit := self._fit_if_last():
            fit.save()

    def on_validation_end(self, trainer: Any, pl_module: Any) -> None:
        super().on_validation_end(trainer, pl_module)
        if fit := self._fit_if_last():
            fit.save()

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        super().on_train_epoch_end(trainer, pl_module)
        if fit := self._fit_if_last():
            fit.save()
            fit.stop_if_preempted()

    def on_train_end(self, trainer: Any, pl_module: Any) -> None:
        super().on_train_end(trainer, pl_module)
        if fit := self._fit_if_last():
            fit.save()
            fit.wait()

    def on_exception(self, trainer: Any, pl_module: Any, exception: BaseException) -> None:
        if self._fit:
            super().on_exception(trainer, pl_module, exception)
        if fit := self._fit_if_last():
            try:
                if any(it.save_on_exception for it in fit.callbacks):
                    fit.save()
            finally:
                fit.close_after(exception)

    def teardown(self, trainer: Any, pl_module: Any, stage: str) -> None:
        if fit := self._fit_if_last():
            fit.close()

    def on_save_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if fit := self._fit_if_last():
            checkpoint[_POSITION] = fit.position.state_dict()

    def on_load_checkpoint(self, trainer: Any, pl_module: Any, checkpoint: dict[str, Any]) -> None:
        if fit := self._fit_if_last():
            fit.position.load_state_dict(checkpoint.get(_POSITION))

    def file_exists(self, filepath: Any, trainer: Any) -> bool:
        """Also if it is about to."""
        if self._fit is None:
            return super().file_exists(filepath, trainer)
        self._fit.wait()
        is_noted = trainer.is_global_zero and filepath in self._fit.added
        return trainer.strategy.reduce_boolean_decision(is_noted, all=False) or super().file_exists(filepath, trainer)

    def _save_checkpoint(self, trainer: Any, filepath: str) -> None:
        if self._fit is None:
            super()._save_checkpoint(trainer, filepath)
            return
        self._fit.add(self, filepath)
        self._last_global_step_saved = trainer.global_step
        self._last_checkpoint_saved = filepath

    def _link_checkpoint(self, trainer: Any, filepath: str, linkpath: str) -> None:
        """If `filepath` is from an earlier hook, it got the link then."""
        if self._fit and filepath in self._fit.added:
            self._fit.add(self, linkpath)

    def _remove_checkpoint(self, trainer: Any, filepath: str) -> None:
        if self._fit:
            self._fit.remove(filepath)
        else:
            super()._remove_checkpoint(trainer, filepath)

    def _find_last_checkpoints(self, trainer: Any) -> set[str]:
        """The run folder stands for its newest good step, with or without `save_last`."""
        folder = run_folder(self._ModelCheckpoint__resolve_ckpt_dir(trainer))
        if steps_in(folder):
            return {str(folder)}
        found = super()._find_last_checkpoints(trainer)
        return {str(target[0]) if (target := target_of(Path(it))) else it for it in found}

    def _fit_if_last(self) -> Fit | None:
        return self._fit if self._fit and self is self._fit.callbacks[-1] else None

    def _free_name_for_last(self, trainer: Any) -> str:
        metrics = self._monitor_candidates(trainer)
        versions = itertools.chain([None], itertools.count(self.STARTING_VERSION))
        names = (self.format_checkpoint_name(metrics, self.CHECKPOINT_NAME_LAST, ver=it) for it in versions)
        return next(it for it in names if not (self._enable_version_counter and self.file_exists(it, trainer)))
