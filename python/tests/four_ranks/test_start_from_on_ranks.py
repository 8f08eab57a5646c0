import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import Shard

import meshckpt
from checks import assert_same, fails, pattern
from torch_checks import distributed

SHAPE = (10, 7)


def test_fewer_ranks_start_from_the_newest_step_of_a_dcp_run(world, first, process_group, path):
    devices = DeviceMesh("cpu", list(range(4)))
    for step in (9, 10):
        weight = distributed(torch.from_numpy(pattern(SHAPE) + step), devices, [Shard(0)])
        dcp.save({"w": weight}, checkpoint_id=path / f"step-{step}")
    if mesh := first[3]:
        index = mesh.local_box(SHAPE, "-, ranks").index
        mine = -pattern(SHAPE)[index]
        state = {"w": meshckpt.Tensor.sharded(mine, SHAPE, "-, ranks")}
        with meshckpt.Checkpointer(path, mesh=mesh, start_from=path) as run:
            assert run.restore(state)[0] == 10
            assert_same(mine, pattern(SHAPE)[index] + 10)
            assert run.save(11, state)
        assert run.steps() == [11]


def test_a_missing_source_and_ranks_that_differ_fail_everywhere(world, path):
    with meshckpt.Checkpointer(path, mesh=world, start_from=path / "gone") as run, fails("not_found", "gone", on=world):
        run.restore({"w": pattern(3)})
    with fails("invalid_argument", "start_from", on=world):
        meshckpt.Checkpointer(path, mesh=world, start_from=path / "gone" if world.rank == 2 else None)
    with (
        meshckpt.Checkpointer(path, mesh=world, start_from=path, start_options={"step": world.rank}) as run,
        fails("invalid_argument", "step", on=world),
    ):
        run.restore({"w": pattern(3)})
