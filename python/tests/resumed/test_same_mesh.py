import torch

import meshckpt
from torch_checks import assert_same_tensors, snapshot
from transformer import ShardedJob


def test_new_processes_on_the_same_mesh_get_bit_identical_losses(process_group, world, workspace):
    record = torch.load(workspace / f"sharded-{world.rank}.pt")
    job = ShardedJob(seed=1, data=2, tensor=2)
    with torch.no_grad():  # FSDP2 now holds gathered weights, which a restore must not leave in use
        job.state["model"](torch.zeros(1, 2, dtype=torch.long))
    with meshckpt.Checkpointer(workspace / "sharded", read_only=True) as checkpointer:
        step, _ = checkpointer.restore(job.state)
    assert step == 3
    assert [job.step() for _ in range(3)] == record["losses"][3:]
    assert_same_tensors(snapshot(job.state["model"], job.state["optim"]), record["final"])
