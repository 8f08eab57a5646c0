"""Orbax without compression, on one process that has a CPU device for each rank."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from trial import Bits, Model, Peer, State, TensorSpec, main, sync_tree


class Orbax(Peer):
    def __init__(self, ranks: int) -> None:
        jax.config.update("jax_platforms", "cpu")
        jax.config.update("jax_num_cpu_devices", ranks)
        self._mesh = jax.sharding.Mesh(np.array(jax.devices()), ("ranks",))
        self._checkpointer = ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler(use_ocdbt=True, use_compression=False))

    def build(self, model: Model, tensors: Sequence[TensorSpec], layout: str) -> State:
        arrays = {_key(t.name): self._distribute(model.bits(t), self._sharding(t, layout)) for t in tensors}
        return jax.block_until_ready(arrays)

    def empty(self, tensors: Sequence[TensorSpec], layout: str) -> State:
        return {tensor.name: ocp.ArrayRestoreArgs(sharding=self._sharding(tensor, layout)) for tensor in tensors}

    def time_saves(self, state: State, path: Path, stall: bool) -> dict[str, float]:
        """Orbax's blocking save is its background save and a wait, so one save gives both figures."""
        began = time.perf_counter()
        self._checkpointer.save(path, args=ocp.args.PyTreeSave(state))
        figures = {"stall": time.perf_counter() - began} if stall else {}
        self._checkpointer.wait_until_finished()
        # TensorStore has synced the arrays, but Orbax does not sync its own few files.
        sync_tree(path)
        return {"save": time.perf_counter() - began, **figures}

    def restore(self, target: State, path: Path) -> State:
        wanted = {_key(name): how for name, how in target.items()}
        arrays = self._checkpointer.restore(path, args=ocp.args.PyTreeRestore(restore_args=wanted))
        return jax.block_until_ready({name: arrays[_key(name)] for name in target})

    def holds(self, array: Any, bits: Bits) -> bool:
        shards = array.addressable_shards
        return all(np.array_equal(np.asarray(shard.data).view(np.int16), bits[shard.index]) for shard in shards)

    def _sharding(self, tensor: TensorSpec, layout: str) -> Any:
        axes = ["ranks" if dimension == tensor.split[layout] else None for dimension in range(len(tensor.shape))]
        return jax.sharding.NamedSharding(self._mesh, jax.sharding.PartitionSpec(*axes))

    def _distribute(self, bits: Bits, sharding: Any) -> Any:
        return jax.make_array_from_callback(
            bits.shape, sharding, lambda index: bits[index].copy().view(jax.numpy.bfloat16)
        )


def _key(name: str) -> str:
    """Orbax makes paths of keys."""
    return name.replace("/", "_")


if __name__ == "__main__":
    main(Orbax)
