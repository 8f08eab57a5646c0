"""Takes over the methods through which a Trainer's strategy saves and loads.

Lightning's plug-in for this, `CheckpointIO`, is called on rank 0 only, and not at all by a sharded strategy.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from lightning.pytorch import strategies
from lightning.pytorch.core.optimizer import LightningOptimizer
from lightning.pytorch.core.saving import _load_state
from lightning.pytorch.trainer.states import TrainerFn

from ..._engine import restore, save
from ..._errors import Error
from ..._reader import PathLike
from .._rank_0 import from_rank_0
from ._links import target_of
from ._reading import is_lightnings, mesh_for, open_together, require_sound, top_key
from ._run import Run, load_named
from ._support import require_served
from ._trainer_state import (
    OPTIMIZERS,
    WEIGHTS,
    as_state,
    count_optimizers,
    read_checkpoint,
    restore_optimizers,
    warn_of_rank_0s_data,
)

T = TypeVar("T")

_REPLACED = (
    "lightning_module_state_dict",
    "optimizer_state",
    "save_checkpoint",
    "load_checkpoint",
    "load_optimizer_state_dict",
)


@dataclass(frozen=True)
class _StoredOptimizer:
    """Stands in a loaded checkpoint for an optimizer's state, since DDP makes its optimizers only later."""

    path: Path


class StrategyHooks:
    """Its public methods stand in for the strategy's. `run` is there during `fit`."""

    def __init__(self, trainer: Any) -> None:
        strategy = trainer.strategy
        require_served(strategy, strategies)
        if getattr(strategy, "_start_method", "popen") != "popen":
            cause = "the Trainer that the program keeps is not the one that trains: use strategy='ddp'"
            raise Error("unsupported", cause, action="work under ddp_spawn, ddp_fork or ddp_notebook")
        self.mesh = mesh_for(trainer.world_size)
        self.run: Run | None = None
        self._trainer = trainer
        self._strategy = strategy
        self._is_sharded = isinstance(strategy, strategies.ModelParallelStrategy)
        for name in _REPLACED:
            setattr(strategy, name, getattr(self, name))

    @staticmethod
    def of(trainer: Any) -> StrategyHooks:
        """Collective the first time."""
        owner = getattr(trainer.strategy.save_checkpoint, "__self__", None)
        return owner if isinstance(owner, StrategyHooks) and owner._trainer is trainer else StrategyHooks(trainer)

    def lightning_module_state_dict(self) -> dict[str, Any]:
        """Lightning's would copy the shards to host memory, or gather them."""
        return self._strategy.lightning_module.state_dict()

    def optimizer_state(self, optimizer: Any) -> Any:
        """The optimizer itself, so that its slots are stored by the names of their parameters."""
        return _unwrapped(optimizer)

    def save_checkpoint(self, checkpoint: dict[str, Any], filepath: PathLike, storage_options: Any = None) -> None:
        """For `trainer.save_checkpoint`, whose callers expect a checkpoint of their own once it returns."""

        def check() -> str:
            if storage_options is not None:
                raise Error("invalid_argument", "meshckpt takes no storage_options")
            if target_of(Path(filepath)):
                raise Error("already_exists", "it is the name of one of ModelCheckpoint's checkpoints")
            return str(filepath)

        if self.run:
            self.run.wait()
        path = from_rank_0(self.mesh, f"save {filepath}", check)
        state = functools.partial(as_state, checkpoint, self._strategy.lightning_module)
        save(path, state, mesh=self.mesh, overwrite=True, step=checkpoint.get("global_step"))

    def load_checkpoint(self, checkpoint_path: PathLike, weights_only: bool | None = None) -> dict[str, Any]:
        if self.run:
            self.run.wait()
        action = f"restore {checkpoint_path}"
        path, is_theirs = from_rank_0(self.mesh, action, lambda: (str(checkpoint_path), is_lightnings(checkpoint_path)))
        if is_theirs:
            return type(self._strategy).load_checkpoint(self._strategy, path, weights_only=weights_only)
        return load_named(self.mesh, Path(path), self._load, self.run)

    def load_optimizer_state_dict(self, checkpoint: dict[str, Any]) -> None:
        """`on_load_checkpoint` may have dropped or replaced them."""
        stored = [it for it in checkpoint[OPTIMIZERS] if isinstance(it, _StoredOptimizer)]
        if not stored:
            type(self._strategy).load_optimizer_state_dict(self._strategy, checkpoint)
        elif len(stored) < len(checkpoint[OPTIMIZERS]):
            raise Error("unsupported", f"on_load_checkpoint has replaced only some of the {OPTIMIZERS}")
        else:
            self._fill_optimizers(stored[0].path)

    def _load(self, path: Path) -> dict[str, Any]:
        path = Path(from_rank_0(self.mesh, f"restore {path}", lambda: str(path.resolve())))  # a link may move on
        reader = open_together(self.mesh, path)
        is_fitting = self._trainer.state.fn == TrainerFn.FITTING
        optimizers = count_optimizers(reader)
        if is_fitting and optimizers is None:
            cause = "it holds only weights  (take them with load_from_checkpoint, and call fit without ckpt_path)"
            raise Error("mismatch", cause, action=f"resume from {path}")
        if is_fitting and not self._is_sharded:
            require_sound(self.mesh, path)  # by the time that the optimizers are read, it is too late to fall back
        checkpoint = read_checkpoint(self.mesh, path, reader, with_weights=not self._is_sharded)
        if self._is_sharded:
            self._fill_shards(path)
            if is_fitting:
                self._fill_optimizers(path)
        elif optimizers is not None:
            checkpoint[OPTIMIZERS] = [_StoredOptimizer(path)] * optimizers
        if is_fitting and reader.metadata.ranks != self.mesh.size:
            warn_of_rank_0s_data(self.mesh, checkpoint, self._trainer.datamodule)
        return checkpoint

    def _fill_shards(self, path: Path) -> None:
        module = self._strategy.lightning_module
        restore(
            path,
            {WEIGHTS: module},
            mesh=self.mesh,
            filter=lambda name: top_key(name) == WEIGHTS,
            validation="exact_up_to_dtype" if module.strict_loading else "contains_state_up_to_dtype",
            may_be_missing=[] if module.strict_loading else ["*"],
        )

    def _fill_optimizers(self, path: Path) -> None:
        optimizers = list(map(_unwrapped, self._strategy.optimizers))
        restore_optimizers(self.mesh, path, self._strategy.lightning_module, optimizers)


def load_from_checkpoint(cls: type[T], path: PathLike, *, strict: bool | None = None, **hyper_parameters: Any) -> T:
    """Local. As `cls.load_from_checkpoint`, for a `LightningModule` or `LightningDataModule`. Weights come on the CPU.

    `hyper_parameters` go to the constructor, beside the stored ones.
    """
    mesh = mesh_for(1)
    checkpoint = load_named(mesh, Path(path), lambda it: read_checkpoint(mesh, it, open_together(mesh, it), True), None)
    return _load_state(cls, checkpoint, strict=strict, **hyper_parameters)


def _unwrapped(optimizer: Any) -> Any:
    return optimizer._optimizer if isinstance(optimizer, LightningOptimizer) else optimizer
