"""What a step holds, and how it gets back into the Trainer."""

from __future__ import annotations

import dataclasses
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from accelerate.optimizer import AcceleratedOptimizer
from transformers import TrainerState
from transformers.trainer_callback import ExportableState

from ... import _log
from ..._checkpointer import Checkpointer
from ..._errors import Error
from ..._whole import PerRank
from ._weights import base_checksums, stored_weights


@dataclass(frozen=True)
class Position:
    """In the data. It counts optimizer steps, so it holds on any number of ranks while the global batch is the same."""

    epoch: int
    steps: int


class StoredState:
    """For one call of `train`, once that has wrapped the model and made the optimizer. All of it is collective."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._base = base_checksums(self.model)
        self._restored_generators: dict[str, Any] | None = None

    @property
    def model(self) -> torch.nn.Module:
        return self._trainer.accelerator.unwrap_model(self._trainer.model, keep_torch_compile=False)

    def to_save(self, position: Position) -> dict[str, Any]:
        trainer = self._trainer
        trainer.store_flos()
        state = {
            **self._objects(),
            "position": {**dataclasses.asdict(position), "batch_size": self._batch_size()},
            "rng": PerRank({name: get() for name, (get, _) in self._generators().items()}),
            "base_checksums": self._base,
        }
        if trainer.is_world_process_zero():  # the ranks' logs differ in their timings
            state["trainer_state"] = self._trainer_state_as_json()
        return state

    def restore(self, checkpointer: Checkpointer, step: int | None) -> Position | None:
        """None if there is nothing to restore. The random generators wait for `restore_generators`."""
        generators: PerRank[Any] = PerRank(None)
        state = {**self._objects(), "rng": generators, **dict.fromkeys(("position", "base_checksums", "trainer_state"))}
        restored, state = checkpointer.restore(state, step=step, per_rank="read_all")
        if restored is None:
            return None
        # The Trainer seeds all ranks alike, and some samplers count on that. So a new rank copies an old one.
        by_rank = generators.by_rank or {0: generators.value}
        self._restored_generators = by_rank[self._trainer.args.process_index % len(by_rank)]
        self._require_same_batch_size(state["position"]["batch_size"], restored)
        self._adopt(TrainerState(**json.loads(state["trainer_state"])), checkpointer)
        stored = state["base_checksums"]
        if changed := [name for name, it in self._base.items() if stored.get(name, it) != it]:
            self.warn(f"step {restored} was trained on another base model: {len(changed)} differ, as {changed[0]} does")
        return Position(state["position"]["epoch"], state["position"]["steps"])

    def restore_generators(self) -> bool:
        """Local. Returns whether a restore had brought any."""
        stored = self._restored_generators or {}
        for name, (_, set_state) in self._generators().items():
            if name in stored:  # the job may have moved to another kind of device
                set_state(stored[name])
        return bool(stored)

    def warn(self, message: str) -> None:
        if self._trainer.is_world_process_zero():
            _log.emit("warning", message, {})

    def _objects(self) -> dict[str, Any]:
        trainer, optimizer = self._trainer, self._trainer.optimizer
        while isinstance(optimizer, AcceleratedOptimizer):
            optimizer = optimizer.optimizer
        objects = {"model": stored_weights(self.model), "optimizer": optimizer, "scheduler": trainer.lr_scheduler}
        return objects if trainer.accelerator.scaler is None else {**objects, "scaler": trainer.accelerator.scaler}

    def _generators(self) -> dict[str, tuple[Any, Any]]:
        found: dict[str, tuple[Any, Any]] = {
            "python": (random.getstate, random.setstate),
            "numpy": (np.random.get_state, np.random.set_state),
            "cpu": (torch.get_rng_state, torch.set_rng_state),
        }
        if (device := self._trainer.args.device.type) != "cpu":
            module = torch.get_device_module(device)
            found[device] = module.get_rng_state, module.set_rng_state
        return found

    def _batch_size(self) -> int:
        trainer, args = self._trainer, self._trainer.args
        if trainer.accelerator.split_batches:
            return args.train_batch_size * args.gradient_accumulation_steps
        return trainer.get_total_train_batch_size(args)

    def _require_same_batch_size(self, stored: int, step: int) -> None:
        if stored != self._batch_size() and not self._trainer.args.ignore_data_skip:
            raise Error(
                "mismatch",
                f"a step took {stored} samples and now takes {self._batch_size()}, so some would be repeated or left "
                "out  (keep the product of the ranks, per_device_train_batch_size and gradient_accumulation_steps; or "
                "set ignore_data_skip to start an epoch anew)",
                action=f"resume from step {step}",
            )

    def _trainer_state_as_json(self) -> str:
        trainer = self._trainer
        callbacks = [*trainer.callback_handler.callbacks, trainer.control]
        exported = TrainerState(stateful_callbacks=[it for it in callbacks if isinstance(it, ExportableState)])
        trainer.state.stateful_callbacks = exported.stateful_callbacks
        # Not `asdict`, which would first copy the whole log.
        return json.dumps({it.name: getattr(trainer.state, it.name) for it in dataclasses.fields(trainer.state)})

    def _adopt(self, stored: TrainerState, checkpointer: Checkpointer) -> None:
        """What follows from this job's arguments stays as this job has it."""
        trainer, fresh = self._trainer, self._trainer.state
        stored.train_batch_size = fresh.train_batch_size
        stored.compute_steps(trainer.args, fresh.max_steps)
        stored.init_training_references(trainer, fresh.max_steps, fresh.num_train_epochs, None)
        own = {it.name: it for it in map(checkpointer.path, checkpointer.steps())}
        if stored.best_model_checkpoint is not None:
            best = Path(stored.best_model_checkpoint)
            best = own.get(best.name, best)  # output_dir may have moved
            stored.best_model_checkpoint = str(best) if best.name in own or best.is_dir() else None
            if stored.best_model_checkpoint is None:
                self.warn(f"the best step so far, {best}, is gone: the next one evaluated becomes the best")
                stored.best_metric = stored.best_global_step = None
        trainer.state = stored
        trainer._load_callback_state()
