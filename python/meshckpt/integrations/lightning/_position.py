"""What Lightning leaves out of a checkpoint, and a resumed run needs to train as if it had never stopped.

That is the random generators, and the place within the epoch for loaders that keep none. A preemption seldom waits
for the end of an epoch, and Lightning would go through the start of the epoch's data again.
"""

from __future__ import annotations

from typing import Any

import torch
from lightning.fabric.utilities.seed import _collect_rng_states, _set_rng_states
from lightning.pytorch.loops.fetchers import _PrefetchDataFetcher
from torch.utils.data import DataLoader

from ..._mesh import Mesh
from ._reading import warn


class Position:
    """It follows one `fit`, by standing around the method with which Lightning starts to fetch an epoch's batches."""

    def __init__(self, trainer: Any, mesh: Mesh, skips_seen_batches: bool) -> None:
        self._trainer = trainer
        self._mesh = mesh
        self._skips_seen_batches = skips_seen_batches
        self._loop = trainer.fit_loop.epoch_loop
        self._loop.on_run_start = self._start_epoch
        self._stored: dict[str, Any] | None = None
        self._is_first_epoch = True
        self._before_epoch = torch.get_rng_state()  # a sampler draws the epoch's order from it

    def release(self) -> None:
        del self._loop.on_run_start

    def note_first_epoch(self) -> None:
        """Lightning starts that epoch's loaders earlier than it starts the others'."""
        self._before_epoch = torch.get_rng_state()

    def state_dict(self) -> dict[str, Any]:
        device = self._trainer.strategy.root_device
        return {
            "ranks": self._mesh.size,
            "batches": self._trainer.num_training_batches,
            "before_epoch": self._before_epoch,
            "generators": _collect_rng_states(include_cuda=False),
            "cuda": torch.cuda.get_rng_state(device) if device.type == "cuda" else None,
        }

    def load_state_dict(self, state: dict[str, Any] | None) -> None:
        self._stored = state

    def _start_epoch(self, fetcher: Any) -> None:
        if not self._is_first_epoch:
            self._before_epoch = torch.get_rng_state()
        self._is_first_epoch = False
        type(self._loop).on_run_start(self._loop, fetcher)
        stored, self._stored = self._stored, None
        if stored:
            self._resume(stored, fetcher)

    def _resume(self, stored: dict[str, Any], fetcher: Any) -> None:
        seen, batches = self._loop.batch_progress.current.ready, self._trainer.num_training_batches
        loaders = fetcher.combined_loader.flattened
        has_place = any(hasattr(it, "load_state_dict") for it in loaders)
        # Lightning has started them before it told the samplers the epoch, and workers have fetched ahead since.
        restarts = not has_place and all(isinstance(it, DataLoader) for it in loaders)
        is_same_job = stored["ranks"] == self._mesh.size
        if seen == 0:
            self._restore_generators(stored)
            self._before_epoch = torch.get_rng_state()
            if restarts:
                iter(fetcher)
            return
        if stored["batches"] != batches:
            cause = f"an epoch had {stored['batches']} batches and now has {batches}, so Lightning's count of {seen}"
            warn(self._mesh, f"{cause} is another place in the data  (keep the global batch size as it was)")
        is_within = seen < batches and not self._loop.batch_progress.is_last_batch
        if is_within and self._skips_seen_batches and not has_place and isinstance(fetcher, _PrefetchDataFetcher):
            if is_same_job:
                self._before_epoch = stored["before_epoch"]
                torch.set_rng_state(self._before_epoch)
            fetcher.fetched -= seen
            if restarts:
                iter(fetcher)
            for _ in range(seen):
                next(fetcher, None)
        self._restore_generators(stored)

    def _restore_generators(self, stored: dict[str, Any]) -> None:
        """On another number of ranks they stay as they are, since all would get rank 0's."""
        if stored["ranks"] == self._mesh.size:
            _set_rng_states(stored["generators"])
            if stored["cuda"] is not None and (device := self._trainer.strategy.root_device).type == "cuda":
                torch.cuda.set_rng_state(stored["cuda"], device)
