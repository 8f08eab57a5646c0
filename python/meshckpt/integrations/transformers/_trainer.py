"""Where meshckpt enters the Trainer's loop. Each private method here overrides one of transformers."""

from __future__ import annotations

from pathlib import Path
from typing import Any, NoReturn

import transformers
from transformers.trainer import TRAINER_STATE_NAME

from ..._checkpointer import Checkpointer
from ..._engine import restore
from ..._mesh import Mesh, world_mesh
from ..._options import CheckpointerOptions
from ..._reader import PathLike
from ._export import write_model
from ._loop import Loop
from ._run import Run
from ._support import require_same_hooks, require_supported, unsupported
from ._weights import stored_weights


class Trainer(transformers.Trainer):  # type: ignore[misc]
    """A `transformers.Trainer` whose checkpoints are the steps of a `Checkpointer`, in `output_dir/_checkpoints`.

    For another kind of trainer, put this one first: `class Mine(Trainer, transformers.Seq2SeqTrainer)`.
    """

    def __init__(
        self,
        *args: Any,
        checkpointer_options: CheckpointerOptions | None = None,
        mesh: Mesh | None = None,
        **kwargs: Any,
    ) -> None:
        """`checkpointer_options` and `mesh` go to the `Checkpointer`, and the rest to the Trainer."""
        self._checkpointer_options: CheckpointerOptions = checkpointer_options or {}
        self._meshckpt_mesh = mesh
        self._meshckpt_loop: Loop | None = None
        super().__init__(*args, **kwargs)
        require_supported(self, self._checkpointer_options)

    @property
    def checkpointer(self) -> Checkpointer:
        """That of the current call of `train`. After the call it is closed, and still has its reports."""
        return self._loop.checkpointer

    @property
    def _loop(self) -> Loop:
        if self._meshckpt_loop is None:
            raise unsupported("there is no Checkpointer before train is called")
        return self._meshckpt_loop

    def train(self, resume_from_checkpoint: bool | PathLike | None = None, *args: Any, **kwargs: Any) -> Any:
        """Collective. With `resume_from_checkpoint=True` it goes on from the latest good step, if there is one.

        On a preemption it saves and raises `SystemExit(0)`, so that the program does not take the model for finished.
        """
        require_supported(self, self._checkpointer_options)
        run = Run(self.args, self._meshckpt_mesh or world_mesh(), resume_from_checkpoint or False)
        with run.open(self._checkpointer_options) as checkpointer:
            point = run.resume_point(checkpointer)
            self._meshckpt_loop = Loop(self, checkpointer, point if isinstance(point, int) else None)
            return super().train(point if isinstance(point, str) else None, *args, **kwargs)

    def save_model(self, output_dir: PathLike | None = None, _internal_call: bool = False) -> None:
        """Writes a folder that `from_pretrained` loads. Under FSDP2 it is collective, and rank 0 gathers the model."""
        if self.is_fsdp_enabled and "FULL" not in str(self.accelerator.state.fsdp_plugin.state_dict_type):
            self._save(output_dir, self.accelerator.get_state_dict(self.model))  # transformers would write nothing
        super().save_model(output_dir, _internal_call)

    def hyperparameter_search(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise unsupported("hyperparameter_search is not supported  (give each trial its own Trainer and output_dir)")

    def set_initial_training_values(self, args: Any, dataloader: Any) -> Any:
        self._loop.dataloader = dataloader
        return super().set_initial_training_values(args, dataloader)

    def _init_training_state(
        self,
        max_steps: int,
        num_update_steps_per_epoch: int,
        num_train_epochs: int,
        resume_from_checkpoint: str | None,
        trial: Any,
    ) -> tuple[int, int]:
        """Only a restore shows which step is whole, and it needs the sharded model. So that is prepared here."""
        loop = self._loop
        start = super()._init_training_state(
            max_steps, num_update_steps_per_epoch, num_train_epochs, resume_from_checkpoint, trial
        )
        loop.prepared = super()._prepare_for_training(max_steps, loop.dataloader, resume_from_checkpoint)
        return loop.begin(num_update_steps_per_epoch, start, is_loaded=resume_from_checkpoint is not None)

    def _prepare_for_training(self, max_steps: int, train_dataloader: Any, resume_from_checkpoint: str | None) -> Any:
        return self._loop.prepared

    def _run_epoch(self, model: Any, epoch: int, train_dataloader: Any, **kwargs: Any) -> None:
        loop = self._loop
        loop.begin_epoch(epoch)
        kwargs["resume_from_checkpoint"] = loop.restored_from or kwargs["resume_from_checkpoint"]
        super()._run_epoch(model=model, epoch=epoch, train_dataloader=train_dataloader, **kwargs)
        loop.offer_step()

    def _maybe_log_save_evaluate(self, *args: Any, **kwargs: Any) -> None:
        super()._maybe_log_save_evaluate(*args, **kwargs)
        # A step that ends an epoch waits for that epoch's evaluation, which a resumed job would not make up for.
        if not (self.control.should_training_stop or self._loop.is_epoch_over()):
            self._loop.offer_step()

    def _save_checkpoint(self, model: Any, trial: Any) -> None:
        self._loop.save(force=True)

    def _load_rng_state(self, checkpoint: str | None) -> None:
        if not self._loop.stored.restore_generators():
            super()._load_rng_state(checkpoint)

    def _finalize_training(self, *args: Any, **kwargs: Any) -> Any:
        self.checkpointer.wait()
        return super()._finalize_training(*args, **kwargs)

    def _load_best_model(self) -> None:
        best = self.state.best_model_checkpoint
        if Path(best, TRAINER_STATE_NAME).is_file():  # from before the switch to meshckpt
            super()._load_best_model()
            return
        weights = {"model": stored_weights(self._loop.stored.model)}
        restore(best, weights, mesh=self.checkpointer._mesh, filter=lambda name: name.startswith("model/"))

    def _save(self, output_dir: PathLike | None = None, state_dict: dict[str, Any] | None = None) -> None:
        if self.args.should_save:
            write_model(self, Path(output_dir or self.args.output_dir), state_dict)


require_same_hooks(Trainer)
