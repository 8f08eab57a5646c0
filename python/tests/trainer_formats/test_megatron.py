import argparse
import random
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny_job import STEPS, recorded

import meshckpt
from tiny_megatron import new_job, sharded_state, shards_in, stand_in_for_cuda, take_step, whole_tensors
from torch_checks import assert_same_tensors, assert_same_tree

LAST = f"run/iter_{STEPS:07}"


@pytest.fixture(params=["megatron", "old-megatron"])
def folder(request, written):
    with stand_in_for_cuda():
        yield written / request.param


def by_megatrons_keys(state):
    shapes, pieces = {}, {}
    for key, shape, offset, data in shards_in(state):
        shapes[key] = shape
        pieces.setdefault(key, []).append((meshckpt.Box(offset, data.shape), data))
    return {key: meshckpt.Tensor.pieces(shapes[key], it) for key, it in pieces.items()}


def test_restores_with_another_tensor_parallel_size(folder, source):
    model, optimizer, scheduler = new_job(seed=5)
    take_step(model, optimizer)  # so that there are slots
    step = torch.zeros(())
    state = by_megatrons_keys(sharded_state(model, optimizer))
    state |= {"opt_param_scheduler": scheduler, "iteration": 0, "optimizer": {"state": {"common_step": step}}}
    meshckpt.restore(source(folder / LAST), state, validation="contains_state")
    expected = recorded(folder / "expected.pt")
    assert_same_tensors(whole_tensors(sharded_state(model, optimizer)), expected["tensors"])
    assert scheduler.state_dict() == expected["scheduler"]
    assert optimizer.param_groups[0]["lr"] == expected["lr"]
    assert (state["iteration"], step.item()) == (STEPS, STEPS)


def test_any_part_of_a_slot_can_be_read(folder):
    key = "optimizer.state.exp_avg.decoder.layers.self_attention.linear_proj.weight"
    stored, expected = meshckpt.open(folder / LAST)[key], recorded(folder / "expected.pt")["tensors"][key].numpy()
    for part in (np.s_[:], np.s_[1, 3:9, 5:8], np.s_[:, 11, 7], np.s_[0, :0]):
        assert_same_tree(stored[part], expected[part])


def test_arguments_and_sharded_objects_are_kept(folder, source):
    def generators(seed):
        return {
            "random_rng_state": random.Random(seed).getstate(),
            "np_rng_state": np.random.RandomState(seed).get_state(),
            "torch_rng_state": torch.Generator().manual_seed(seed).get_state(),
        }

    state = {"args": argparse.Namespace(), "rng_state": {f"shard_0.{rank}_1.2": [generators(9)] for rank in range(2)}}
    meshckpt.restore(source(folder / LAST), state, validation="contains_state")
    assert_same_tree(list(state["rng_state"].values()), [[generators(0)], [generators(1)]])
    assert state["args"].params_dtype == torch.bfloat16
    assert state["args"].data_path == [Path("data/train")]
    assert (state["args"].exit_signal, state["args"].attention_backend) == (15, 5)


def test_a_run_gives_its_newest_step(folder, source, path):
    state = {"iteration": 0}
    with meshckpt.Checkpointer(path / "new", start_from=source(folder / "run")) as checkpointer:
        assert checkpointer.restore(state, validation="contains_state")[0] == STEPS
    assert state == {"iteration": STEPS}
