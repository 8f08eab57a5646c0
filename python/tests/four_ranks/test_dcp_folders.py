"""Folders that PyTorch's DCP writes on four ranks."""

import pickle
import shutil

import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import SerializationFormat
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import Replicate, Shard

import meshckpt
from checks import assert_same, fails
from torch_checks import assert_same_tensors, distributed, group_settings, snapshot
from transformer import ShardedJob

pytestmark = pytest.mark.usefixtures("process_group")


class AppState:
    """As DCP's users wrap a model and its optimizer."""

    def __init__(self, state):
        self.parts = state["model"], state["optim"]

    def state_dict(self):
        return dict(zip(("model", "optim"), get_state_dict(*self.parts), strict=True))

    def load_state_dict(self, state):
        set_state_dict(*self.parts, model_state_dict=state["model"], optim_state_dict=state["optim"])


def job_with_one_input(seed, data, tensor):
    """All ranks see the same tokens, so that the losses do not depend on the mesh."""
    job = ShardedJob(seed, data, tensor)
    job.input.manual_seed(0)
    job.state["input"] = job.input
    return job


@pytest.fixture(scope="module")
def old_run(process_group, workspace):
    job = job_with_one_input(seed=0, data=4, tensor=1)
    for _ in range(3):
        job.step()
    state = AppState(job.state).state_dict() | {"schedule": job.state["schedule"], "input": job.input.get_state()}
    dcp.save(state, checkpoint_id=workspace / "dcp-run" / "step-3")
    saved = snapshot(job.state["model"], job.state["optim"]), group_settings(job.state["optim"])
    return workspace / "dcp-run", *saved, [job.step() for _ in range(4)]


def test_an_fsdp_run_resumes_on_another_mesh_with_the_losses_of_an_undisturbed_one(old_run, path):
    folder, tensors, groups, losses = old_run
    job = job_with_one_input(seed=1, data=2, tensor=2)
    with meshckpt.Checkpointer(path, start_from=folder) as checkpointer:
        assert checkpointer.restore(job.state)[0] == 3
    assert_same_tensors(snapshot(job.state["model"], job.state["optim"]), tensors)
    assert_same(group_settings(job.state["optim"]), groups)
    assert job.state["schedule"].milestones == {2: 1, 4: 1}
    assert [job.step() for _ in range(4)] == pytest.approx(losses, rel=1e-4)


def test_an_optimizer_restores_wherever_its_model_stands(old_run):
    folder, tensors, _, _ = old_run
    job = job_with_one_input(seed=1, data=1, tensor=4)
    state = {"net": job.state["model"], "optim": job.state["optim"]}
    adapters = [meshckpt.adapters.rename("model/*", "net/*")]
    meshckpt.restore(folder, state, adapters=adapters, validation="contains_state")
    assert_same_tensors(snapshot(job.state["model"], job.state["optim"]), tensors)


def test_an_object_around_the_model_and_the_optimizer_restores(path):
    job, fresh = job_with_one_input(seed=0, data=2, tensor=2), job_with_one_input(seed=1, data=4, tensor=1)
    job.state["model"].never_used.grad = torch.ones_like(job.state["model"].never_used)
    job.step()
    dcp.save({"app": AppState(job.state)}, checkpoint_id=path)
    meshckpt.restore(path, {"app": AppState(fresh.state)})
    assert_same_tensors(*(snapshot(it.state["model"], it.state["optim"]) for it in (fresh, job)))


def wholes():
    numbers = torch.arange(2 * 7 * 5, dtype=torch.float32).view(2, 7, 5)
    return {"few rows": numbers, "blocks": numbers.bfloat16(), "none": numbers[:0], "scalar": numbers[1, 1, 1]}


def save_sharded(writer):
    grid = init_device_mesh("cpu", (2, 2))
    placements = {"few rows": [Shard(0), Shard(0)], "blocks": [Shard(2), Shard(1)]}
    state = {name: distributed(it, grid, placements.get(name, [Replicate()] * 2)) for name, it in wholes().items()}
    dcp.save(state, storage_writer=writer)


@pytest.mark.parametrize(
    "writer",
    [
        dcp.FileSystemWriter,
        lambda path: dcp.FileSystemWriter(path, single_file_per_rank=False),
        lambda path: dcp.FileSystemWriter(path, serialization_format=SerializationFormat.SAFETENSORS),
        lambda path: dcp.HuggingFaceStorageWriter(str(path), save_distributed=True),
    ],
    ids=["usual", "a file a chunk", "safetensors", "hugging face"],
)
def test_uneven_and_empty_chunks_restore_onto_three_ranks(first, path, writer):
    save_sharded(writer(path))
    three = DeviceMesh("cpu", [0, 1, 2])
    if first[3]:
        blank = {name: torch.full_like(it, -1) for name, it in wholes().items()}
        state = {name: distributed(it, three, [Shard(2)]) if it.numel() > 1 else it for name, it in blank.items()}
        meshckpt.restore(path, state, mesh=first[3])
        assert_same_tensors(state, wholes())


def test_strided_chunks_and_tensors_within_values_restore(world, path):
    turned = torch.arange(12.0).view(3, 4).t()
    state = {"turned": turned, "pair": (turned[1:], "text"), "gaps": [{}, {"a": 1}], "empty": {}}
    dcp.save(state, checkpoint_id=path)
    fresh = {"turned": torch.zeros(4, 3), "pair": (torch.zeros(3, 3), ""), "gaps": [{}, {"a": 0}], "empty": {}}
    fresh = meshckpt.restore(path, fresh).tree
    assert_same_tensors({"a": fresh["turned"], "b": fresh["pair"][0]}, {"a": turned, "b": turned[1:]})
    assert (fresh["pair"][1], fresh["gaps"], fresh["empty"]) == ("text", [{}, {"a": 1}], {})


def edit_metadata(folder, change):
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    change(metadata)
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))


def chunks(metadata):
    return metadata.state_dict_metadata["blocks"].chunks


def swap_two_chunks(metadata):
    one, *_, other = (index for index in metadata.storage_data if index.fqn == "blocks")
    places = metadata.storage_data
    places[one], places[other] = places[other], places[one]


def lead_outside(metadata):
    next(iter(metadata.storage_data.values())).relative_path = "../elsewhere"


DAMAGE = {
    "a file of the checkpoint is missing": lambda it: (it / "__2_0.distcp").unlink(),
    "cut short": lambda it: (it / "__1_0.distcp").write_bytes((it / "__1_0.distcp").read_bytes()[:-1]),
    "but no .metadata": lambda it: (it / ".metadata").unlink(),
    "'blocks' at [0, 4, 3] is missing": lambda it: edit_metadata(it, lambda data: chunks(data).pop()),
    "overlaps another": lambda it: edit_metadata(it, lambda data: chunks(data).append(chunks(data)[0])),
    "does not say where": lambda it: edit_metadata(it, lambda data: data.storage_data.clear()),
    "is not the chunk at": lambda it: edit_metadata(it, swap_two_chunks),
    "not within its folder": lambda it: edit_metadata(it, lead_outside),
}


def test_a_chunk_that_is_lost_or_misplaced_is_the_same_error_on_all_ranks(world, path):
    save_sharded(dcp.FileSystemWriter(path / "whole"))
    for number, (phrase, damage) in enumerate(DAMAGE.items()):
        if world.rank == 0:
            damage(shutil.copytree(path / "whole", path / f"damaged-{number}"))
        world.barrier("it is damaged")
        with fails("corrupt", phrase, on=world):
            meshckpt.restore(path / f"damaged-{number}", {name: it.clone() for name, it in wholes().items()})
