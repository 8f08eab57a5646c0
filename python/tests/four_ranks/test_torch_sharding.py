import pytest
import torch
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor.placement_types import _StridedShard

import meshckpt
from checks import fails
from meshckpt.torch._dtensor import Split, held_rows
from torch_checks import assert_same_tensors, distributed, snapshot

pytestmark = pytest.mark.usefixtures("process_group")

PLACEMENTS = [
    (Shard(0), Shard(1)),
    (Shard(0), Shard(0)),
    (Replicate(), Shard(1)),
    (_StridedShard(0, split_factor=2), Shard(0)),
    (_StridedShard(0, split_factor=3), Replicate()),
    (_StridedShard(1, split_factor=2), _StridedShard(0, split_factor=4)),
]


@pytest.fixture(scope="module")
def grid(process_group):
    return init_device_mesh("cpu", (2, 2))


@pytest.mark.parametrize("shape", [(12, 8), (7, 5), (1, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float8_e4m3fn])
def test_every_placement_is_stored_whole_and_restores_from_any_other(grid, path, shape, dtype):
    whole = torch.arange(shape[0] * shape[1] * dtype.itemsize).to(torch.uint8).view(dtype).view(shape)
    saved = [distributed(whole, grid, it) for it in PLACEMENTS]
    meshckpt.torch.save(saved, path)
    for stored in meshckpt.open(path).values():
        assert stored[:].tobytes() == whole.view(torch.uint8).numpy().tobytes()
    state = [distributed(torch.zeros_like(whole), grid, it) for it in PLACEMENTS[::-1]]
    meshckpt.torch.load(state, path)
    assert_same_tensors(*({i: it.to_local() for i, it in enumerate(side)} for side in (state, saved[::-1])))


def test_fsdp_over_tensor_parallelism_cuts_last_even_where_left_to_right_differs():
    # Seven rows on 2 tensor-parallel ranks, then on 3 FSDP ranks: the last of those has a row of the second half.
    assert held_rows(7, [Split(3, 2, 2), Split(2, 0, 1)], held=0) == []
    assert held_rows(7, [Split(3, 2, 2), Split(2, 1, 1)], held=1) == [range(6, 7)]
    assert held_rows(7, [Split(3, 2, 2), Split(2, 0, 1)], held=1) == [range(6, 7)]


def test_a_tensor_may_live_on_some_ranks_only(world, path):
    mesh, whole = DeviceMesh("cpu", [3, 1]), torch.arange(5.0)
    meshckpt.torch.save({"w": distributed(whole, mesh, [Shard(0)])}, path)
    assert meshckpt.open(path)["w"][:].tolist() == whole.tolist()


def test_partial_sums_and_misplaced_shards_are_refused(world, grid, path):
    with fails("invalid_argument", "grad", "partial sum", on=world):
        meshckpt.torch.save({"grad": DTensor.from_local(torch.ones(2), grid, [Partial(), Replicate()])}, path)
    odd = DTensor.from_local(torch.ones(3 if world.rank else 1), grid, [Shard(0), Shard(0)], shape=(10,), stride=(1,))
    with fails("invalid_argument", "odd", "placements", on=world):
        meshckpt.torch.save({"odd": odd}, path)


def stepped(model, seed):
    torch.manual_seed(seed)
    optimizer = torch.optim.Adam(model.parameters())
    model(torch.randn(2, 200)).sum().backward()
    optimizer.step()
    return optimizer


def test_integer_keys_are_refused_when_ranks_hold_different_parameters(world, path):
    stage = nn.Sequential()
    stage.add_module(f"layer{world.rank}", nn.Linear(200, 200, bias=False))
    optimizer = stepped(stage, world.rank)
    for state in (
        {"model": stage, "optim": optimizer.state_dict()},
        {"optim": optimizer.state_dict()},
        {"optim": optimizer},
    ):
        with fails("invalid_argument", "keyed by integers", on=world):
            meshckpt.torch.save(state, path)
    meshckpt.torch.save({"model": stage, "optim": optimizer}, path)
    with fails("invalid_argument", "keyed by integers", on=world):
        meshckpt.torch.load({"model": stage, "optim": torch.optim.Adam(stage.parameters()).state_dict()}, path)


@pytest.mark.parametrize(
    "slot",
    [torch.tensor, lambda it: torch.full((600, 3), it).t(), lambda it: torch.full((2,), it).to(torch.float8_e5m2)],
    ids=["scalar", "strided", "narrow"],
)
def test_integer_keys_are_refused_only_if_some_slot_differs(world, path, slot):
    def state(value):
        slots = {"empty": torch.ones(0), "step": torch.tensor(1.0), "it": slot(value)}
        return {"optim": {"state": {0: slots}, "param_groups": [{"params": [0]}]}}

    meshckpt.save(path, state(1.0))
    with fails("invalid_argument", "keyed by integers", on=world):
        meshckpt.save(path, state(1.0 + (world.rank == 3)), overwrite=True)


def test_integer_keys_are_refused_also_with_names_that_all_stages_share(world, path):
    stage = nn.Linear(200, 200, bias=False)
    optimizer = torch.optim.Adam(stage.named_parameters())
    stage.weight.grad = torch.full((200, 200), 1.0 + world.rank)
    optimizer.step()
    with fails("invalid_argument", "keyed by integers", on=world):
        meshckpt.torch.save({f"stage{world.rank}": stage, "optim": optimizer.state_dict()}, path)


def test_models_with_equal_keys_on_different_ranks_keep_their_own_slots(world, path):
    model, fresh_model = nn.Linear(200, 200), nn.Linear(200, 200)
    optimizer, fresh = stepped(model, world.rank), torch.optim.Adam(fresh_model.parameters())
    meshckpt.torch.save({f"stage{world.rank}": model, "optim": optimizer}, path)
    meshckpt.torch.load({f"stage{world.rank}": fresh_model, "optim": fresh}, path)
    assert_same_tensors(snapshot(fresh_model, fresh), snapshot(model, optimizer))


def test_a_data_parallel_job_may_use_integer_keys_and_resumes_under_fsdp(world, path):
    model = nn.parallel.DistributedDataParallel(nn.Linear(200, 3))
    optimizer = stepped(model, world.rank)
    meshckpt.torch.save({"model": model, "optim": optimizer.state_dict()}, path / "positions")
    meshckpt.torch.save({"model": model, "optim": optimizer}, path / "names")
    sharded = fully_shard(nn.Linear(200, 3), mesh=init_device_mesh("cpu", (4,)))  # the last rank's shards are empty
    fresh = torch.optim.Adam(sharded.parameters())
    meshckpt.torch.load({"model": sharded, "optim": fresh}, path / "names")
    assert_same_tensors(snapshot(sharded, fresh), snapshot(model.module, optimizer))
    with fails("invalid_argument", "optimizer itself", on=world):
        meshckpt.torch.load(
            {"model": sharded, "optim": torch.optim.Adam(sharded.parameters()).state_dict()}, path / "positions"
        )
