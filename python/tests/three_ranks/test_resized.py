import numpy as np
import pytest
import torch

import meshckpt
from checks import assert_same
from torch_checks import assert_same_tensors, group_settings, snapshot
from transformer import PipelineJob, ShardedJob

pytestmark = pytest.mark.usefixtures("process_group")


def test_three_ranks_get_the_full_weights_and_optimizer_state_of_four(workspace):
    record = torch.load(workspace / "sharded-0.pt")
    job = ShardedJob(seed=1, data=3, tensor=1)
    with meshckpt.Checkpointer(workspace / "sharded", read_only=True) as checkpointer:
        assert checkpointer.restore(job.state, may_be_missing=["input"])[0] == 3
    assert_same_tensors(snapshot(job.state["model"], job.state["optim"]), record["saved"])
    assert_same(group_settings(job.state["optim"]), record["groups"])
    assert np.isfinite(job.step())
    assert job.state["schedule"].get_last_lr() == [0.005, 0.005]


def test_two_pipeline_stages_resume_as_three(workspace):
    records = [torch.load(workspace / f"pipeline-{stage}.pt") for stage in range(2)]
    job = PipelineJob(seed=1, layers_by_stage=[[0], [1], [2]])
    meshckpt.torch.load(job.state, workspace / "pipeline")
    mine = dict(job.state["model"].named_parameters())
    expected = {name: it for record in records for name, it in record["saved"].items() if name.split(":")[0] in mine}
    assert_same_tensors(snapshot(job.state["model"], job.state["optim"]), expected)
    losses = [job.step(step) for step in range(3, 6)]
    assert losses == records[job.last]["losses"]


@pytest.fixture(scope="module")
def jax_mesh(world):
    """Three processes with two devices each."""
    import socket

    import jax

    with socket.create_server(("localhost", 0)) as probe:
        address = next(iter(world._distinct(f"localhost:{probe.getsockname()[1]}".encode()))).decode()
    world.barrier("the port is free")
    jax.config.update("jax_num_cpu_devices", 2)
    jax.distributed.initialize(address, world.size, world.rank, coordinator_bind_address=address)
    return jax.make_mesh((3, 2), ("process", "device"))


def test_a_checkpoint_from_pytorch_restores_into_jax_and_back(jax_mesh, workspace, path):
    import jax

    def target(tensor):
        axes = [{0: "device", 1: "process"}.get([size % 2, size % 3, 0].index(0)) for size in tensor.shape]
        spec = jax.P(*[axis if axis not in axes[:i] else None for i, axis in enumerate(axes)])
        return jax.ShapeDtypeStruct(tuple(tensor.shape), np.float32, sharding=jax.NamedSharding(jax_mesh, spec))

    weights = {name: it for name, it in torch.load(workspace / "sharded-0.pt")["saved"].items() if ":" not in name}
    step = workspace / "sharded" / "step_00000003"
    tree = meshckpt.jax.restore(step, {"model": jax.tree.map(target, weights)}, validation="contains_state")
    assert tree["model"]["never_used"].addressable_shards[0].data.shape == (5, 1)
    for name, array in tree["model"].items():
        for shard in array.addressable_shards:
            assert_same(np.asarray(shard.data), weights[name].numpy()[shard.index])

    meshckpt.jax.save(tree, path)
    back = {"model": {name: torch.zeros_like(it) for name, it in weights.items()}}
    meshckpt.torch.load(back, path)
    assert_same_tensors(back["model"], weights)


def test_typed_keys_are_sharded_across_processes(jax_mesh, path):
    import jax

    keys = jax.random.split(jax.random.key(1), 6)
    data = np.asarray(jax.random.key_data(keys))
    across = jax.NamedSharding(jax_mesh, jax.P(("process", "device")))
    sharded = jax.random.wrap_key_data(jax.make_array_from_callback(data.shape, across, data.__getitem__))
    meshckpt.jax.save({"keys": sharded}, path)
    assert_same(meshckpt.open(path)["keys"][:], data)
    target = jax.ShapeDtypeStruct(keys.shape, keys.dtype, sharding=jax.NamedSharding(jax_mesh, jax.P("process")))
    for shard in jax.random.key_data(meshckpt.jax.restore(path, {"keys": target})["keys"]).addressable_shards:
        assert_same(np.asarray(shard.data), data[shard.index])
