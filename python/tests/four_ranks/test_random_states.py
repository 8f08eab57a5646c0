"""Whatever a save accepts, a fresh job can restore: random nested states, twice over, each time on other ranks.

A seed gives a plan, and the plan gives a state in any of two forms: as a job has it in training, and as one starts.
"""

import dataclasses
import datetime
import enum
import os
import pathlib
import random
from collections import OrderedDict, namedtuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Replicate, Shard

import meshckpt
from checks import Holder, pattern
from torch_checks import assert_same_tree, distributed

Pair = namedtuple("Pair", "head tail")
Colour = enum.Enum("Colour", "RED BLUE")


@dataclasses.dataclass
class Record:
    left: object
    right: object


VALUES = [None, 7, -0.0, "é", b"\0", [], {}, {1, 2}, Colour.BLUE, pathlib.Path("a"), datetime.date.max, torch.int8]
KEYS = ["a", "b", "0", "x.y", "p/q", 1, 2, ("t", 3), None]
CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "dict": lambda items, keys: dict(zip(keys, items, strict=False)),
    "ordered": lambda items, keys: OrderedDict(zip(keys, items, strict=False)),
    "pair": lambda items: Pair(*items),
    "record": lambda items: Record(*items),
}


def plan(chance, depth, in_object, dtypes=("float32", "int64", "uint8")):
    """Within an object there are no shards, which no restore can make."""
    leaves = ["value", "numpy", "torch"] + ([] if in_object else ["sharded", "dtensor", "trainer"])
    kind = chance.choice(
        leaves if depth == 0 or chance.random() < 0.25 else [*CONTAINERS, *["object"] * 2 * (not in_object)]
    )
    if kind == "object":
        held = plan(chance, depth - 1, True)
        return kind, held, chance.choice([None, held, plan(chance, depth - 1, True, ["int16"])])
    if kind in CONTAINERS:
        count = 2 if kind in ("pair", "record") else chance.randrange(4)
        return kind, [plan(chance, depth - 1, in_object, dtypes) for _ in range(count)], chance.sample(KEYS, count)
    if kind == "value":
        return kind, chance.choice(VALUES)
    if kind == "trainer":
        return kind, {key: plan(chance, depth // 2, True) for key in "mnv"[: chance.randrange(4)]}
    shape = [chance.randrange(6) for _ in range(chance.randrange(kind in ("sharded", "dtensor"), 3))]
    return kind, shape, chance.choice(dtypes), chance.randrange(1, 50)


def build(part, mesh, devices, trained):
    kind, *details = part
    if kind == "object":  # a fresh one holds nothing, the like, or something else altogether
        own = details[0] if trained else details[1]
        return Holder(own and build(own, mesh, devices, trained))
    if kind in CONTAINERS:
        items = [build(it, mesh, devices, trained) for it in details[0]]
        return CONTAINERS[kind](items, details[1]) if kind in ("dict", "ordered") else CONTAINERS[kind](items)
    if kind == "value":
        return details[0] if trained else None
    if kind == "trainer":
        model = nn.ParameterList([distributed(torch.full((5, 2), float(trained)), devices, [Shard(0)])])
        optimizer = torch.optim.SGD(model.parameters(), lr=0.1 + trained)
        if trained:
            slots = {key: build(it, mesh, devices, trained) for key, it in details[0].items()}
            optimizer.state[model[0]] = {**slots, "w": [model[0].detach().double(), dict(slots)]}
        return {"model": model, "optim": optimizer}
    shape, dtype, start = details
    array = np.asarray(pattern(shape) + start * trained, dtype)
    if kind == "sharded":
        return meshckpt.Tensor.sharded(array[mesh.local_box(shape, "ranks").index], shape, "ranks")
    tensor = torch.tensor(array)
    if kind == "dtensor":
        return distributed(tensor, devices, [Shard(start % len(shape)) if start % 3 else Replicate()])
    return tensor if kind == "torch" else tensor.numpy()


def contents(state):
    """With what each object holds in place of the object."""
    if isinstance(state, Holder | nn.Module):
        return "object", contents(state.state_dict())
    if isinstance(state, torch.optim.Optimizer):
        return [dict(sorted(it.items())) for it in state.state.values()], state.param_groups[0]["lr"]
    if isinstance(state, meshckpt.Tensor):
        return state.data
    if isinstance(state, Record):
        return Record, contents(vars(state))
    if isinstance(state, dict):
        return type(state), [(key, contents(it)) for key, it in state.items()]
    return (type(state), list(map(contents, state))) if isinstance(state, list | tuple) else state


@pytest.fixture(scope="module")
def devices(process_group, world):
    return {count: DeviceMesh("cpu", list(range(count))) for count in range(1, world.size + 1)}


@pytest.mark.parametrize("seed", range(int(os.environ.get("MESHCKPT_TEST_SEEDS", "40"))))
def test_a_random_state_survives_two_resumes(world, first, devices, path, seed):
    chance = random.Random(seed)
    parts = "dict", [plan(chance, 4, False) for _ in range(4)], list("abcd")
    for leg, count in enumerate(chance.sample(range(1, 5), 3)):
        if mesh := first[count]:
            state = build(parts, mesh, devices[count], trained=leg == 0)
            with meshckpt.Checkpointer(path, mesh=mesh) as checkpointer:
                _, state = checkpointer.restore(state)
                assert_same_tree(contents(state), contents(build(parts, mesh, devices[count], trained=True)))
                for step in (2 * leg, 2 * leg + 1):  # the second is made of what the first has left behind
                    checkpointer.save(step, state)
        world.barrier(f"leg {leg}")
