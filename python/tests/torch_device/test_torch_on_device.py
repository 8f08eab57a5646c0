import contextlib
import re
from pathlib import Path

import pytest
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard

import meshckpt
from torch_checks import assert_same_tensors, distributed, snapshot
from transformer import ShardedJob

pytestmark = pytest.mark.usefixtures("process_group")

PLACEMENTS = [(Shard(0), Shard(1)), (Shard(0), Shard(0)), (Replicate(), Shard(1)), (Replicate(), Replicate())]


@pytest.fixture(scope="module")
def grid(process_group, device):
    return init_device_mesh(device, (2, 2))


def local_parts(tensors):
    return {index: it.to_local() for index, it in enumerate(tensors)}


@contextlib.contextmanager
def on_side_stream(device):
    with torch.cuda.stream(torch.cuda.Stream()) if device == "cuda" else contextlib.nullcontext():
        yield


def hold_current_stream(device):
    """For about a third of a second, so that work which does not wait for it sees older values."""
    if device == "cuda":
        torch.cuda._sleep(600_000_000)


@pytest.mark.parametrize("transport", ["nccl", "automatic"])
def test_dtensors_restore_from_any_other_placement(grid, device, path, transport, capsys):
    mesh = meshckpt.Mesh(transport=transport, deadline=60)
    whole = torch.arange(1501 * 1003, dtype=torch.float32).view(1501, 1003)
    saved = [distributed(whole, grid, it) for it in PLACEMENTS]
    reports = [meshckpt.torch.save(saved, path, mesh=mesh)]
    for stored in meshckpt.open(path).values():
        assert stored[:].tobytes() == whole.numpy().tobytes()
    state = [distributed(torch.full_like(whole, -1), grid, it) for it in PLACEMENTS[::-1]]
    reports.append(meshckpt.torch.load(state, path, mesh=mesh))
    assert_same_tensors(local_parts(state), local_parts(saved[::-1]))

    uses_nccl = device == "cuda" and transport == "nccl"
    assert [it.transport for it in reports] == ["nccl" if uses_nccl else "mpi"] * 2
    assert (reports[1].device_bytes > 0) == uses_nccl
    mapped = Path("/proc/self/maps").read_text()
    libraries = re.findall(r"/\S*/(?:meshckpt/_core\S*|lib(?:nccl|cudart|cuda))\.so\S*", mapped)
    with capsys.disabled():
        print(*(f"\nLoaded {it}" for it in set(libraries)), f"\ndevice_bytes: {reports[1].device_bytes >> 20} MiB\n")


@pytest.mark.parametrize("options", [{"background": False}, {}, {"borrow": True}], ids=str)
def test_saves_and_restores_keep_their_place_in_a_side_stream(grid, device, path, options):
    with on_side_stream(device), meshckpt.Checkpointer(path, keep_last_n=2, **options) as checkpointer:
        state = {"w": distributed(torch.zeros(600, 1024), grid, PLACEMENTS[0])}
        local = state["w"].to_local()
        checkpointer.prepare(state)
        for step in (1, 2):
            hold_current_stream(device)
            local.fill_(step)
            checkpointer.save(step, state)
            checkpointer.wait_until_staged()
            local.fill_(-1)
        for step in (1, 2):
            hold_current_stream(device)
            local.fill_(-1)
            checkpointer.restore(state, step=step)
            assert local.unique().tolist() == [step]


def test_a_tensor_that_spans_the_pages_of_an_expandable_segment(world, device, path):
    """PyTorch maps such a segment in pieces of 20 MiB, as it grows."""
    shape = (world.size * 3000, 4099)
    box = world.local_box(shape, "ranks")
    first = box.start[0] * shape[1]
    expected = torch.arange(first, first + box.size, dtype=torch.int32).view(box.shape)
    local = expected.to(device, copy=True)
    if device == "cuda":
        assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    state = {"w": meshckpt.Tensor.sharded(local, shape, "ranks")}
    with meshckpt.Checkpointer(path, mesh=world) as checkpointer:
        checkpointer.save(1, state)
        local.fill_(-1)
        checkpointer.restore(state)
    assert torch.equal(local.cpu(), expected)


def test_a_cast_and_a_transposed_view_give_what_torch_gives(device, path):
    weights = torch.randn(3001, 2003, generator=torch.Generator().manual_seed(0)).to(device)
    with meshckpt.Checkpointer(path) as checkpointer:
        checkpointer.save(1, {"cast": meshckpt.Tensor(weights).stored_as(torch.bfloat16), "turned": weights.T})
        state = {"cast": torch.zeros_like(weights, dtype=torch.bfloat16), "turned": torch.zeros(2003, 3001).to(device)}
        checkpointer.restore(state)
    assert_same_tensors(state, {"cast": weights.bfloat16(), "turned": weights.T})


def test_a_resumed_run_with_fsdp_and_tensor_parallelism_has_the_same_losses_and_optimizer(device, path):
    unbroken = ShardedJob(seed=0, data=2, tensor=2, device=device)
    losses = []
    with meshckpt.Checkpointer(path, save_policy=meshckpt.at_steps([2])) as checkpointer:
        for step in range(1, 5):
            losses.append(unbroken.step())
            checkpointer.save(step, unbroken.state)

    resumed = ShardedJob(seed=1, data=2, tensor=2, device=device)
    with meshckpt.Checkpointer(path, read_only=True) as checkpointer:
        assert checkpointer.restore(resumed.state)[0] == 2
    assert [resumed.step() for _ in range(2)] == losses[2:]
    assert_same_tensors(*(snapshot(job.state["model"], job.state["optim"]) for job in (resumed, unbroken)))
