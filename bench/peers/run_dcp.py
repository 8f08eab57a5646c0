"""PyTorch Distributed Checkpoint, on gloo. compare.py starts one process for each rank."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.tensor import DTensor, Replicate, Shard, init_device_mesh
from trial import Bits, Model, Peer, State, TensorSpec, main

WRITER_THREADS = int(os.environ.get("DCP_THREADS", "1"))


class Dcp(Peer):
    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
        self.is_first_rank = self._rank == 0
        dist.init_process_group("gloo", init_method=os.environ["RENDEZVOUS"], rank=self._rank, world_size=ranks)
        self._mesh = init_device_mesh("cpu", (ranks,))
        # A background save makes collective calls in the default group while the clock is read.
        self._timing_group = dist.new_group()

    def maximum(self, value: float) -> float:
        number = torch.tensor(value, dtype=torch.float64)
        dist.all_reduce(number, dist.ReduceOp.MAX, self._timing_group)
        return number.item()

    def build(self, model: Model, tensors: Sequence[TensorSpec], layout: str) -> State:
        return {tensor.name: self._distribute(model.bits(tensor), tensor.split[layout]) for tensor in tensors}

    def empty(self, tensors: Sequence[TensorSpec], layout: str) -> State:
        poison = np.int16(-1)
        return {t.name: self._distribute(np.broadcast_to(poison, t.shape), t.split[layout]) for t in tensors}

    def time_saves(self, state: State, path: Path, stall: bool) -> dict[str, float]:
        figures = {"stall": self._time_stall(state, path)} if stall else {}
        figures["save"] = self.slowest_seconds(lambda: dcp.save(state, **self._how_to_save(path)))
        return figures

    def restore(self, target: State, path: Path) -> State:
        dcp.load(target, storage_reader=dcp.FileSystemReader(path))
        return target

    def holds(self, array: Any, bits: Bits) -> bool:
        own = self._own_part(bits, getattr(array.placements[0], "dim", None))
        return np.array_equal(array.to_local().view(torch.int16).numpy(), own)

    def _time_stall(self, state: State, path: Path) -> float:
        """Of the second save, which finds its staging memory and its plan ready."""
        plain_memory = StagingOptions(
            use_pinned_memory=False, use_shared_memory=False, use_async_staging=False, use_non_blocking_copy=False
        )
        stager = DefaultStager(plain_memory)
        uploads = []
        for _ in range(2):
            seconds = self.slowest_seconds(
                lambda: uploads.append(dcp.async_save(state, async_stager=stager, **self._how_to_save(path)))
            )
            uploads.pop().result()
            self.remove(path)
        stager.close()
        return seconds

    def _how_to_save(self, path: Path) -> dict[str, Any]:
        return {
            "storage_writer": dcp.FileSystemWriter(path, sync_files=True, thread_count=WRITER_THREADS),
            "planner": dcp.DefaultSavePlanner(enable_plan_caching=True),
        }

    def _own_part(self, bits: Bits, dimension: int | None) -> Bits:
        return bits if dimension is None else np.split(bits, self._ranks, dimension)[self._rank]

    def _distribute(self, bits: Bits, dimension: int | None) -> Any:
        local = torch.from_numpy(self._own_part(bits, dimension).copy()).view(torch.bfloat16)
        return DTensor.from_local(local, self._mesh, [Replicate() if dimension is None else Shard(dimension)])


if __name__ == "__main__":
    main(Dcp)
    dist.destroy_process_group()
