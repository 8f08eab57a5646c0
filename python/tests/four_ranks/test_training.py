"""The runs that resumed/ and three_ranks/ take up. What they expect is recorded with torch.save, not with meshckpt."""

import pytest
import torch

import meshckpt
from torch_checks import group_settings, snapshot
from transformer import PipelineJob, ShardedJob

pytestmark = pytest.mark.usefixtures("process_group")


def test_a_run_with_fsdp_and_tensor_parallelism_saves_in_the_background(world, workspace):
    job = ShardedJob(seed=0, data=2, tensor=2)
    model, optimizer = job.state["model"], job.state["optim"]
    assert type(model.layers["0"].up.weight.placements[0]).__name__ == "_StridedShard"
    record = {"losses": []}
    with meshckpt.Checkpointer(workspace / "sharded", save_policy=meshckpt.at_steps([3])) as checkpointer:
        assert checkpointer.restore(job.state)[0] is None
        for step in range(1, 7):
            record["losses"].append(job.step())
            if checkpointer.save(step, job.state):
                record |= {"saved": snapshot(model, optimizer), "groups": group_settings(optimizer)}
    assert "never_used:exp_avg" not in record["saved"]
    torch.save(record | {"final": snapshot(model, optimizer)}, workspace / f"sharded-{world.rank}.pt")


def test_two_pipeline_stages_save(world, workspace):
    group = torch.distributed.new_group([0, 1])
    if world.rank < 2:
        job = PipelineJob(seed=0, layers_by_stage=[[0, 1], [2]], group=group)
        for step in range(3):
            job.step(step)
        meshckpt.torch.save(job.state, workspace / "pipeline", mesh=meshckpt.Mesh(comm=group))
        assert {"model/embed.weight", "model/head.weight"} <= set(meshckpt.open(workspace / "pipeline"))
        record = {"saved": snapshot(job.state["model"], job.state["optim"])}
        torch.save(
            record | {"losses": [job.step(step) for step in range(3, 6)]}, workspace / f"pipeline-{world.rank}.pt"
        )
    world.barrier("the stages are done")
