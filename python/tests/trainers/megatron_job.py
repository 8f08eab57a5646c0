"""Megatron-Core's GPT on CPUs: megatron_job.py TASK

There is no forward pass on CPUs, so runs are compared by their weights and optimizer slots. A check that fails ends
the job with an error.
"""

import contextlib
import json
import os
import signal
import sys
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist

sys.modules.setdefault("tensorflow", None)  # TensorBoard would take the tests' folder of that name for it

from megatron.core import dist_checkpointing, package_info, parallel_state  # noqa: E402
from megatron.core.dist_checkpointing import LocalNonpersistentObject, ShardedObject, ShardedTensor  # noqa: E402
from megatron.core.distributed import DistributedDataParallel, DistributedDataParallelConfig  # noqa: E402
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer  # noqa: E402

import meshckpt  # noqa: E402
from meshckpt.integrations.megatron import Checkpointer, load, load_common_state_dict, save  # noqa: E402
from tiny_megatron import (  # noqa: E402
    HAS_FLATTENED_RANGES,
    loop_state,
    new_job,
    sharded_state,
    stand_in_for_cuda,
    take_step,
    whole_tensors,
)
from torch_checks import assert_same_tensors, assert_same_tree  # noqa: E402

LAST = 8
EMBEDDING = "embedding.word_embeddings.weight"


class Job:
    def __init__(self, tensor=1, pipeline=1, seed=5, **options):
        parallel_state.destroy_model_parallel()
        parallel_state.initialize_model_parallel(tensor, pipeline)
        self.model, self.optimizer, self.scheduler = new_job(seed, **options)
        take_step(self.model, self.optimizer)  # so that there are slots

    def state(self, step=None):
        """For a save, with its `step`. The factories are not applied."""
        state = {"model": self.model.sharded_state_dict()}
        state["optimizer"] = self.optimizer.sharded_state_dict(state)
        return state if step is None else state | loop_state(step, self.scheduler)

    def take(self, loaded):
        self.model.load_state_dict(loaded["model"])
        self.optimizer.load_state_dict(loaded["optimizer"])
        self.scheduler.load_state_dict(loaded["opt_param_scheduler"])

    def tensors(self):
        return whole_tensors(sharded_state(self.model, self.optimizer))

    def train(self, name, run=None, signals=None, every=2):
        """The last rank gets `signals`, which are by step."""
        options = {"start_from": "seed", "keep_last_n": meshckpt.keep_all, "handle_signals": True}
        with Checkpointer(run or name, save_policy=meshckpt.every_n_steps(every), **options) as checkpointer:
            first, loaded = checkpointer.restore(self.state)
            self.take(loaded)
            step = loaded["iteration"]
            while step < LAST and not checkpointer.preempted():
                step += 1
                self.scheduler.step(1)
                take_step(self.model, self.optimizer)
                if step in (signals or {}) and dist.get_rank() == dist.get_world_size() - 1:
                    os.kill(os.getpid(), signals[step])
                checkpointer.save(step, lambda step=step: self.state(step))
        tensors = self.tensors()
        if dist.get_rank() == 0:
            torch.save(tensors, f"{name}.pt")
            Path(f"{name}.json").write_text(json.dumps([first, step]))


class DataParallelJob:
    """With the distributed optimizer. Adam's first moments are twice the weights, wherever the ranks cut them."""

    FORMATS = ("fully_sharded_model_space",) if HAS_FLATTENED_RANGES else ("dp_reshardable",)
    if package_info.MINOR >= 21:  # 0.16 cannot put this one into torch's own Adam
        FORMATS += ("fully_reshardable",)

    def __init__(self, seed):
        self.model = Job(seed=seed).model
        self.model.zero_grad()
        wrapper = DistributedDataParallelConfig(use_distributed_optimizer=True)
        wrapped = DistributedDataParallel(self.model.config, wrapper, self.model)
        with pass_for_cuda_tensors():
            self.optimizer = get_megatron_optimizer(OptimizerConfig(lr=0.0, use_distributed_optimizer=True), [wrapped])
        self.adam = self.optimizer.chained_optimizers[0].optimizer
        self.shards = [it for group in self.adam.param_groups for it in group["params"]]
        for shard in self.shards:
            shard.grad = torch.ones_like(shard)
        self.adam.step()
        for shard in self.shards:
            self.adam.state[shard]["exp_avg"].copy_(2 * shard.detach())

    def state(self, kind, is_loading=False):
        metadata = {"distrib_optim_sharding_type": kind, "checkpoint_version": 3.1}
        how = {"sharding_type": kind} if HAS_FLATTENED_RANGES else {"metadata": metadata}
        state = {"model": self.model.sharded_state_dict()}
        return state | {"optimizer": self.optimizer.sharded_state_dict(state, is_loading=is_loading, **how)}

    def held(self):
        return [(it.detach(), self.adam.state[it]["exp_avg"]) for it in self.shards]


@contextlib.contextmanager
def pass_for_cuda_tensors():
    make, cast = torch.tensor, torch.Tensor.type

    def on_cpu(*arguments, **options):
        return make(*arguments, **options | {"device": "cpu"})

    def type_of(tensor, *to):
        return cast(tensor, *to) if to else cast(tensor).replace("torch.", "torch.cuda.")

    with mock.patch("torch.tensor", on_cpu), mock.patch.object(torch.Tensor, "type", type_of):
        yield


def by_key(tree):
    """Megatron does not promise an order."""
    if isinstance(tree, dict):
        return {key: by_key(tree[key]) for key in sorted(tree, key=str)}
    return [*map(by_key, tree)] if isinstance(tree, list) else tree.detach().clone() if torch.is_tensor(tree) else tree


def check_load_returns_what_megatron_does():
    def state(job, local):
        extras = {"rng_state": loop_state(0, job.scheduler)["rng_state"], "local": [LocalNonpersistentObject(local)]}
        return job.state() | extras | {"opt_param_scheduler": job.scheduler.state_dict(), "betas": (0.9, [1, None])}

    saved = Job(tensor=3, seed=1)
    save(state(saved, "old"), "ours")
    Path("theirs").mkdir(exist_ok=True)
    dist.barrier()
    dist_checkpointing.save({key: it for key, it in state(saved, "old").items() if key != "rng_state"}, "theirs")
    ours = load(state(Job(tensor=3), "new") | {"rng_state": replace(state(saved, 0)["rng_state"], data=None)}, "ours")
    assert_same_tree(ours.pop("rng_state"), state(saved, 0)["rng_state"].data)
    request = {key: it for key, it in state(Job(tensor=3, seed=6), "new").items() if key != "rng_state"}
    assert_same_tree(by_key(ours), by_key(dist_checkpointing.load(request, "theirs")))
    assert ours["local"] == ["new"]


def check_replicas_and_twins():
    rank, whole = dist.get_rank(), torch.arange(6.0)

    def state(first, second, note):
        return {
            "twins": [ShardedTensor.from_rank_offsets("tied", it, replica_id=(n, rank)) for n, it in enumerate(first)],
            "scalar": ShardedTensor.from_rank_offsets("scalar", second, replica_id=rank),
            "note": ShardedObject("note", note, (1,), (0,), replica_id=1 - rank),
            "rank": rank,
        }

    save(state([whole, whole.clone()], torch.tensor(3.0), f"of rank {rank}"), "twins")
    request = state([torch.zeros(6), torch.zeros(6)], torch.zeros((), dtype=torch.bfloat16), None)
    request["twins"].append(request["twins"][0].without_data())
    loaded = load(request, "twins")
    assert_same_tree(loaded["twins"], [whole] * 3)
    assert_same_tree(loaded["scalar"], torch.tensor(3.0, dtype=torch.bfloat16))
    assert (loaded["note"], loaded["rank"]) == ("of rank 1", 0)
    assert request["twins"][2].data is None


def check_flattened_ranges():
    whole, rank = torch.arange(120.0).reshape(2, 3, 4, 5), dist.get_rank()

    def state(source, cut):
        mine = slice(0, cut) if rank == 0 else slice(cut, 60)
        return {
            layer: ShardedTensor.from_rank_offsets_flat(
                "slot", it.flatten()[mine], it.shape, (0, layer, 2), prepend_axis_num=1, flattened_range=mine
            )
            for layer, it in enumerate(source)
        }

    save(state(whole, 27), "flat")
    assert_same_tree(torch.from_numpy(meshckpt.open("flat")["slot"][...]), whole)
    for cut in (1, 20, 43, 59):
        loaded = load(state(torch.zeros_like(whole), cut), "flat")
        assert_same_tree(loaded, {layer: it.data for layer, it in state(whole, cut).items()})


def check_a_mistake_of_one_rank_fails_on_all():
    shard = ShardedTensor.from_rank_offsets("w", torch.ones(2), (0, dist.get_rank(), 2))
    with pytest.raises(meshckpt.Error, match="no data to save"):
        save({"w": shard.without_data() if dist.get_rank() else shard}, "mistake")
    with pytest.raises(meshckpt.Error, match="is a dict, not a list"):
        load([shard] if dist.get_rank() else {"w": shard}, "seed")
    with pytest.raises(meshckpt.Error, match="not in the checkpoint"):
        load({"w": shard}, "seed")
    with Checkpointer("empty") as checkpointer:
        assert checkpointer.restore({"w": shard}) == (None, None)


def check_a_padded_vocabulary_changes_its_size():
    stored = torch.from_numpy(meshckpt.open("seed")[EMBEDDING][...])
    for job in (Job(tensor=3, vocab_size=36), Job(tensor=3, vocab_size=24)):
        job.take(load(job.state(), "seed"))
        loaded = job.tensors()[EMBEDDING]
        assert_same_tree(loaded, torch.cat([stored, torch.zeros(6, 12)])[: len(loaded)])


def check_objects_with_other_shards():
    job = Job(tensor=3)
    generators = loop_state(0, job.scheduler)["rng_state"]
    with pytest.raises(meshckpt.Error, match=r"rng_state/shards_1\.3"):
        load(job.state() | {"rng_state": generators}, "seed")
    loaded = load(job.state() | {"rng_state": generators}, "seed", may_be_missing=["rng_state/*"])
    assert loaded["rng_state"] is generators.data
    assert loaded["args"] == load_common_state_dict("seed")["args"] == loop_state(0, job.scheduler)["args"]


def check_the_distributed_optimizer_loads():
    for kind in DataParallelJob.FORMATS:
        job = DataParallelJob(seed=2)
        loaded = load(job.state(kind, is_loading=True), kind)["optimizer"]
        if HAS_FLATTENED_RANGES:  # then `load_state_dict` fails with torch's own Adam, for its `step` slots
            for slots in job.adam.state.values():
                del slots["step"]
            job.optimizer.chained_optimizers[0].load_parameter_state_from_fs_model_space(loaded["param_state"])
        else:
            torch.no_grad()(job.optimizer.load_state_dict)(loaded)  # 0.16 writes into float32 parameters
        assert_same_tree(job.held(), DataParallelJob(seed=1).held())


def check_an_evaluator_follows_the_run():
    job = Job(tensor=3)
    with Checkpointer("undisturbed", read_only=True) as checkpointer:
        for expected in range(2, LAST + 1, 2):
            step, loaded = checkpointer.restore_next(job.state, timeout=0)
            assert step == loaded["iteration"] == expected
        assert checkpointer.restore_next(job.state, timeout=0) == (None, None)
    job.take(loaded)
    assert_same_tensors(job.tensors(), torch.load("undisturbed.pt"))


def on_two_ranks():
    save(Job(tensor=2, seed=0).state(0), "seed", step=0)
    for kind in DataParallelJob.FORMATS:
        save(DataParallelJob(seed=1).state(kind), kind)
    check_replicas_and_twins()
    if HAS_FLATTENED_RANGES:
        check_flattened_ranges()
    check_a_mistake_of_one_rank_fails_on_all()
    Job(tensor=2).train("undisturbed")
    Job(pipeline=2).train("pipeline", signals={2: signal.SIGUSR1}, every=100)
    Job().train("data", signals={2: signal.SIGTERM}, every=100)
    Job(tensor=2).train("killed", signals={7: signal.SIGKILL})


def on_three_ranks():
    check_load_returns_what_megatron_does()  # its save starts a process, which would outlive a job that is killed
    check_a_padded_vocabulary_changes_its_size()
    check_objects_with_other_shards()
    check_the_distributed_optimizer_loads()
    check_an_evaluator_follows_the_run()
    for run in ("killed", "damaged", "pipeline", "data"):
        Job(tensor=3).train(f"after_{run}", run)


if __name__ == "__main__":
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        meshckpt.torch.init_process_group("gloo")
    else:
        dist.init_process_group("gloo")
    with stand_in_for_cuda(), mock.patch.object(torch.Tensor, "cuda", torch.Tensor.cpu):
        globals()[sys.argv[1]]()
    dist.destroy_process_group()
