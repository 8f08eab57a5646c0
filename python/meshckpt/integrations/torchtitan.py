"""A checkpoint manager for torchtitan, and a data loader whose position fits any number of ranks."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import torch
import torchtitan

from .. import _core, _engine, _reader
from .._checkpointer import Checkpointer
from .._errors import Error
from .._mesh import world_mesh
from .._options import RestoreOptions
from .._policies import every_n_steps, keep_all
from .._whole import Feed
from ..torch import Stages
from ._versions import require_version

require_version("torchtitan", torchtitan.__version__, (0, 3), (0, 4))

# Other versions lack some of these, and the check above says so better.
import tyro  # type: ignore[import-not-found]  # noqa: E402
from torchtitan.components import checkpointer as titan  # noqa: E402
from torchtitan.components.dataloader import BaseDataLoader, ParallelAwareDataloader  # noqa: E402
from torchtitan.tools import filesystem  # noqa: E402
from torchtitan.tools.logging import logger  # noqa: E402

__all__ = ["CheckpointManager", "FeedLoader"]

_FINAL = "final"


class _Position:
    """Where a loader stands in its share of the data. `ParallelAwareDataloader` would give that as a pickle."""

    def __init__(self, loader: Any) -> None:
        self.loader = loader
        self.batches = 0
        self._batch_size = getattr(loader, "batch_size", None)
        self._stateful: Any = super(ParallelAwareDataloader, loader) if _pickles(loader) else loader

    def state_dict(self) -> dict[str, Any]:
        return {"batches": self.batches, "batch_size": self._batch_size, "loader": self._stateful.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Workers give their state only at the checkpoint interval. From there a loader counts batches, not samples.
        if state["loader"].get("_steps_since_snapshot") and state["batch_size"] != self._batch_size:
            raise Error(
                "mismatch",
                f"its workers were stopped between two snapshots, so the loader needs its batch size of "
                f"{state['batch_size']} to find its place, and has {self._batch_size}",
            )
        self.batches = state["batches"]
        self._stateful.load_state_dict(state["loader"])


def _pickles(loader: Any) -> bool:
    return getattr(type(loader), "state_dict", None) is ParallelAwareDataloader.state_dict


class FeedLoader(BaseDataLoader):  # type: ignore[misc]
    """Cuts the data into a fixed number of feeds, each with a loader. A rank takes batches from its feeds in turn."""

    @dataclass(kw_only=True, slots=True)
    class Config(BaseDataLoader.Config):  # type: ignore[misc]
        loader: BaseDataLoader.Config
        """The loader of each feed."""

        feeds: int
        """The number of feeds. Every data-parallel degree that the run may have must divide it."""

    def __init__(
        self,
        config: Config,
        *,
        dp_world_size: int,
        dp_rank: int,
        snapshot_every_n_steps: int | None = 1,
        **others: Any,
    ) -> None:
        each, left = divmod(config.feeds, dp_world_size)
        if left or each < 1:
            cause = f"{dp_world_size} data-parallel ranks cannot share {config.feeds} feeds evenly"
            raise Error("invalid_argument", cause, action="make the data loader")
        others["snapshot_every_n_steps"] = snapshot_every_n_steps and max(1, snapshot_every_n_steps // each)
        self._feeds = config.feeds
        self._positions = {
            feed: _Position(config.loader.build(dp_world_size=config.feeds, dp_rank=feed, **others))
            for feed in range(dp_rank, config.feeds, dp_world_size)
        }

    def __iter__(self) -> Iterator[Any]:
        iterators = {position: iter(position.loader) for position in self._positions.values()}
        while True:
            position = min(iterators, key=lambda it: it.batches)
            if (batch := next(iterators[position], None)) is None:
                return
            position.batches += 1
            yield batch

    def state_dict(self) -> dict[str, Any]:
        return {f"feed_{feed}_of_{self._feeds}": it.state_dict() for feed, it in self._positions.items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for feed, position in self._positions.items():
            position.load_state_dict(state[f"feed_{feed}_of_{self._feeds}"])


class CheckpointManager(titan.BaseCheckpointManager):  # type: ignore[misc]
    """Keeps torchtitan's checkpoints with a `meshckpt.Checkpointer`, which is its attribute `checkpointer`.

    torchtitan's own manager still reads its own earlier checkpoints, and reads and writes Hugging Face folders.
    """

    @dataclass(kw_only=True, slots=True)
    class Config(titan.BaseCheckpointManager.Config):  # type: ignore[misc]
        options: Annotated[dict[str, Any], tyro.conf.Suppress] = field(default_factory=dict)
        """Keyword arguments of `meshckpt.Checkpointer`. They replace what the other fields would give it."""

    def __init__(
        self,
        config: Config,
        *,
        dataloader: Any,
        model_parts: Sequence[torch.nn.Module],
        optimizers: Any,
        lr_schedulers: Any,
        states: dict[str, Any],
        sd_adapter: Any,
        base_folder: str = "",
    ) -> None:
        self.enable, self.save_future = False, None  # `close` may be called on a manager that failed here
        if not config.enable:
            return
        self._config = config
        self._mesh = config.options.get("mesh") or world_mesh()
        self._folder = filesystem.join(base_folder, config.folder)
        self._models = model_parts
        self._theirs = _their_config(config).build(
            dataloader=dataloader,
            model_parts=model_parts,
            optimizers=optimizers,
            lr_schedulers=lr_schedulers,
            states=states,
            sd_adapter=sd_adapter,
            base_folder=base_folder,
        )
        self.states = self._theirs.states
        if unknown := sorted(set(config.exclude_from_loading) - set(self.states)):
            raise Error("invalid_argument", f"exclude_from_loading has {unknown}, and the state {sorted(self.states)}")
        self._share_feeds(dataloader)
        saving = {
            "save_policy": every_n_steps(config.interval),
            "keep_last_n": config.keep_latest_k or keep_all,
            "handle_signals": True,
            # The trainer waits for the copy before the optimizer's step, but a forward pass may change a buffer.
            "borrow": not any(map(_has_saved_buffers, model_parts)),
        }
        options = ({"read_only": True} if config.load_only else saving) | config.options
        self.checkpointer = Checkpointer(self._folder, **options)
        self.enable = True

    def maybe_wait_for_saving(self) -> None:
        """The base class would wait only if there is a `save_future`."""
        if self.enable:
            self._wait_for_saving()

    def _wait_for_saving(self) -> None:
        self.checkpointer.wait()

    def _maybe_wait_for_staging(self) -> None:
        self.checkpointer.wait_until_staged()

    def _close(self) -> None:
        """The trainer also calls this while it handles an exception, which the other ranks may not have."""
        self.checkpointer.__exit__(*sys.exc_info())

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _save(self, curr_step: int, last_step: bool = False) -> bool:
        config = self._config
        if config.load_only:
            return False
        is_seed = curr_step == 0
        if last_step and config.last_save_model_only and not is_seed:
            self._save_final_model()  # first, since a job that resumes at its last step saves no more
        force = last_step or (curr_step == 1 and config.enable_first_step_checkpoint)
        saved = self.checkpointer.save(curr_step, lambda: self._state(is_seed, saving=True), force=force)
        if last_step:
            self.checkpointer.wait()
        if self.checkpointer.preempted():
            logger.info(f"Preempted: step {curr_step} is saved, and training stops.")
            if hasattr(trainer := self.states.get(titan.TRAIN_STATE), "should_continue_training"):
                trainer.should_continue_training = lambda: False
        return saved

    @torch.no_grad()  # type: ignore[untyped-decorator]
    def _load(self, step: int = -1) -> bool:
        try:
            return self._resume(step) or self._theirs.load(step) or self._load_initial()
        except Error as error:
            if error.code != "mismatch" or f"{titan.DATALOADER}/feeds_" not in str(error):
                raise
            advice = (
                "The data was cut into another number of shares, so no stored position fits. To start it anew, put "
                '"dataloader" in exclude_from_loading. A run that uses FeedLoader can change its data-parallel degree.'
            )
            raise Error(error.code, f"{error.cause}\n{advice}", error.subject, error.rank, error.action) from None

    def _resume(self, step: int) -> bool:
        steps = sorted({*self.checkpointer.steps(), *self.checkpointer.local_steps()})
        if step != -1 and not steps:
            return False
        if step in steps[:-1] and not self._config.load_only:
            cause = (
                f"the run goes on to step {steps[-1]}, and training would replace those steps. Give a new folder, with "
                f"initial_load_path={self.checkpointer.path(step)} and initial_load_model_only=False"
            )
            raise Error("already_exists", cause, action=f"go back to step {step}")
        is_seed = step == 0 or steps == [0]
        options = self._restore_options()
        options["step"] = None if step == -1 else step
        restored, _ = self.checkpointer.restore(self._state(is_seed, saving=False), **options)
        if restored is not None:
            logger.info(f"Resumed from step {restored} of {self._folder}.")
        return restored is not None

    def _load_initial(self) -> bool:
        path, model_only = self._config.initial_load_path, self._config.initial_load_model_only
        if not path:
            return False
        state: Any = self._state(model_only, saving=False)
        options = self._restore_options()
        if model_only:
            names = self._mesh.together(_engine.action_on("restore", path), lambda: list(_reader.open(path)))
            state = state if any(it.startswith(f"{titan.MODEL}/") for it in names) else state[titan.MODEL]
            options["validation"] = "contains_state_up_to_dtype"
        _engine.restore(path, state, mesh=self._mesh, **options)
        logger.info(f"Loaded {path}.")
        return True

    def _restore_options(self) -> RestoreOptions:
        excluded = self._config.exclude_from_loading
        return {"validation": "exact_up_to_dtype", "filter": lambda name: name.partition("/")[0] not in excluded}

    def _state(self, model_only: bool, saving: bool) -> dict[str, Any]:
        state: dict[str, Any] = {} if model_only else dict(self.states)
        state[titan.MODEL] = Stages(self._models)
        if self._feeds and not model_only:
            state[titan.DATALOADER] = {self._feeds_name: self._feeds} if self._saves_feeds or not saving else None
        skipped = () if saving else self._config.exclude_from_loading
        return {key: it for key, it in state.items() if it is not None and key not in skipped}

    def _share_feeds(self, loader: Any) -> None:
        """Of the ranks that read the same data, the first saves the position: pipeline stages differ in their seeds."""
        if isinstance(loader, FeedLoader):
            count, positions = loader._feeds, loader._positions
        elif _pickles(loader):
            count, positions = loader.dp_world_size, {loader.dp_rank: _Position(loader)}
        else:
            count, positions = 0, {}
        self._feeds_name = f"feeds_{count}"
        self._feeds = [Feed(feed, position) for feed, position in positions.items()]
        mine = self._mesh.together("open the run folder", lambda: _core.encode_value(list(positions)))
        self._saves_feeds = self._mesh._distinct(mine)[mine][0] == self._mesh.rank

    def _save_final_model(self) -> None:
        path, dtype = str(Path(self._folder, _FINAL)), self._theirs.export_dtype
        model = self.states[titan.MODEL].state_dict()
        model = {key: it.to(dtype) if it.is_floating_point() else it for key, it in model.items()}
        if self._config.last_save_in_hf:
            self._theirs.dcp_save(model, path, titan.AsyncMode.DISABLED, to_hf=True)
        else:
            _engine.save(path, model, mesh=self._mesh, overwrite=True)


def _their_config(config: CheckpointManager.Config) -> Any:
    """For a manager that deletes nothing, and gets an `initial_load_path` only if that is of torchtitan's formats."""
    fields = {it.name: getattr(config, it.name) for it in dataclasses.fields(titan.BaseCheckpointManager.Config)}
    path = config.initial_load_path
    if not (config.initial_load_in_hf or (path and filesystem.isfile(filesystem.join(path, ".metadata")))):
        fields |= {"initial_load_path": None, "initial_load_model_only": False}
    return titan.CheckpointManager.Config(**fields | {"keep_latest_k": 0})


def _has_saved_buffers(model: torch.nn.Module) -> bool:
    return any(
        name not in module._non_persistent_buffers_set
        for module in model.modules()
        for name, _ in module.named_buffers(recurse=False)
    )
