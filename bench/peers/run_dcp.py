"""PyTorch Distributed Checkpoint, on gloo. compare.py starts one process for each rank."""

import os
import socket
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions
from torch.distributed.tensor import DeviceMesh, DTensor, Replicate, Shard
from trial import Bits, Model, Peer, State, TensorSpec, main

WRITER_THREADS = int(os.environ.get("DCP_THREADS", "1"))


class Dcp(Peer):
    def __init__(self, ranks: int) -> None:
        self._ranks = ranks
        self._rank = int(os.environ["OMPI_COMM_WORLD_RANK"])
        self.is_first_rank = self._rank == 0
        if not dist.is_initialized():
            dist.init_process_group("gloo", init_method=os.environ["RENDEZVOUS"], rank=self._rank, world_size=ranks)
        hosts: list[str | None] = [None] * ranks
        dist.all_gather_object(hosts, socket.gethostname())
        self._mesh = DeviceMesh("cpu", list(range(ranks)))
        # On several hosts, each restores what another has saved.
        shift = hosts.count(hosts[0])
        self._reading_mesh = DeviceMesh("cpu", [(place - shift) % ranks for place in range(ranks)])
        self.is_first_on_host = hosts.index(socket.gethostname()) == self._rank
        # A background save makes collective calls in the default group while the clock is read.
        self._timing_group = dist.new_group()

    def maximum(self, value: float) -> float:
        number = torch.tensor(value, dtype=torch.float64)
        dist.all_reduce(number, dist.ReduceOp.MAX, self._timing_group)
        return number.item()

    def build(self, model: Model, tensors: Sequence[TensorSpec], layout: str) -> State:
        return {t.name: self._distribute(model.bits(t), t.split[layout], self._mesh) for t in tensors}

    def empty(self, tensors: Sequence[TensorSpec], layout: str) -> State:
        poison = np.int16(-1)
        return {
            t.name: self._distribute(np.broadcast_to(poison, t.shape), t.split[layout], self._reading_mesh)
            for t in tensors
        }

    def time_saves(self, state: State, path: Path, stall: bool) -> dict[str, float]:
        figures = {"stall": self._time_stall(state, path)} if stall else {}
        figures["save"] = self.slowest_seconds(lambda: dcp.save(state, **self._how_to_save(path)))
        return figures

    def restore(self, target: State, path: Path) -> State:
        dcp.load(target, storage_reader=dcp.FileSystemReader(path))
        return target

    def holds(self, array: Any, bits: Bits) -> bool:
        own = self._own_part(bits, getattr(array.placements[0], "dim", None), array.device_mesh)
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

    def _own_part(self, bits: Bits, dimension: int | None, mesh: Any) -> Bits:
        return bits if dimension is None else np.split(bits, self._ranks, dimension)[mesh.get_coordinate()[0]]

    def _distribute(self, bits: Bits, dimension: int | None, mesh: Any) -> Any:
        local = torch.from_numpy(self._own_part(bits, dimension, mesh).copy()).view(torch.bfloat16)
        return DTensor.from_local(local, mesh, [Replicate() if dimension is None else Shard(dimension)])


if __name__ == "__main__":
    main(Dcp)
    dist.destroy_process_group()
