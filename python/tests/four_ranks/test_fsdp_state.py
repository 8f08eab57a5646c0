"""Slots, tensor subclasses and pretrained weights under FSDP2. Zero ranks stands for a model that is not sharded."""

import pytest
import torch
import torchao.optim
import transformers
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard
from torchao.quantization import Int8WeightOnlyConfig, quantize_, to_nf4

import meshckpt
from checks import Holder, fails
from torch_checks import assert_same_tensors, assert_same_tree, distributed, snapshot, whole


@pytest.fixture(scope="module")
def devices(process_group):
    return {count: DeviceMesh("cpu", list(range(count))) for count in (2, 3, 4)} | {0: None}


@pytest.fixture(autouse=True)
def _without_compiling():
    with torch.compiler.set_stance("force_eager"):
        yield


def sharded(model, mesh):
    return fully_shard(model, mesh=mesh) if mesh else model


def slots_on(mesh):
    def spread(tensor, placement):
        return distributed(tensor, mesh, [placement]) if mesh else tensor

    like = torch.arange(24.0).view(6, 4)
    return {
        "blocks": {"left": [spread(like.double(), Shard(0)), 3], "basis": torch.eye(2)},
        "columns": spread(like[0], Replicate()),
        "count": spread(like[1, 1], Replicate()),
        "plain": like,
        "rows": spread(like[:, :1], Shard(0)),
        "turned": spread(like.t().contiguous(), Shard(1)),
    }


@pytest.mark.parametrize("ranks", [4, 3, 0])
def test_slots_keep_their_sharding_at_any_depth_and_of_any_shape(devices, first, path, ranks):
    def job(mesh):
        model = sharded(nn.Linear(4, 6, bias=False), mesh)
        return {"model": model, "optim": torch.optim.SGD(model.parameters())}

    saved = job(devices[4])
    saved["optim"].state[saved["model"].weight] = slots_on(devices[4])
    meshckpt.save(path, saved)
    if mesh := first[ranks or 4]:
        meshckpt.restore(path, fresh := job(devices[ranks]), mesh=mesh)
        assert_same_tree(fresh["optim"].state[fresh["model"].weight], slots_on(devices[ranks]))


class AppState:
    def __init__(self, mesh):
        self.model = sharded(nn.Linear(4, 6), mesh)
        self.optimizers = [torch.optim.AdamW(self.model.parameters())]

    def state_dict(self):
        return {"model": self.model.state_dict(), "optim": [it.state_dict() for it in self.optimizers]}

    def load_state_dict(self, state):
        self.model.load_state_dict(state["model"])
        self.optimizers[0].load_state_dict(state["optim"][0])

    def step(self):
        self.optimizers[0].zero_grad()
        self.model(torch.ones(4)).square().sum().backward()
        self.optimizers[0].step()
        return snapshot(self.model, self.optimizers[0])


def test_an_object_gets_the_sharded_slots_of_the_optimizers_that_it_holds(devices, path):
    saved, fresh = (AppState(devices[4]) for _ in range(2))
    saved.step()
    meshckpt.save(path, {"app": saved})
    meshckpt.restore(path, {"app": fresh})
    assert_same_tensors(fresh.step(), saved.step())


def test_an_objects_shards_are_never_made_whole(world, devices, path):
    meshckpt.save(path, {"it": Holder({"w": distributed(torch.ones(8), devices[4], [Shard(0)]), "n": torch.ones(1)})})
    for fresh in ({}, {"w": None}, {"w": distributed(torch.ones(9), devices[4], [Shard(0)])}):
        with fails("mismatch", "it/w", on=world):
            meshckpt.restore(path, {"it": Holder(fresh)})


def low_bit_job(kind, mesh, rows=64):
    torch.manual_seed(0)
    model = sharded(nn.Linear(512, rows, bias=False), mesh)
    return {"model": model, "optim": getattr(torchao.optim, kind)(model.parameters())}


def low_bit_step(job):
    job["optim"].zero_grad()
    job["model"](torch.linspace(0, 1, 512)).square().sum().backward()
    job["optim"].step()
    return whole(job["model"].weight)


@pytest.mark.parametrize("kind", ["AdamW8bit", "AdamW4bit", "AdamWFp8"])
@pytest.mark.parametrize(("before", "after"), [(4, 4), (4, 2), (4, 0), (0, 4)])
def test_low_bit_optimizers_take_the_same_next_step_on_any_equal_shards(devices, first, path, kind, before, after):
    low_bit_step(saved := low_bit_job(kind, devices[before]))
    meshckpt.save(path, saved)
    wanted = low_bit_step(saved)
    for target in ("fresh", "used") if (mesh := first[after or 4]) else ():
        job = low_bit_job(kind, devices[after])
        for _ in range(3 * (target == "used")):
            low_bit_step(job)
        meshckpt.restore(path, job, mesh=mesh)
        assert torch.equal(low_bit_step(job), wanted), target


def test_low_bit_slots_go_from_one_mesh_axis_to_two(devices, path):
    low_bit_step(saved := low_bit_job("AdamW4bit", devices[4]))
    meshckpt.save(path, saved)
    hybrid = DeviceMesh("cpu", [[0, 1], [2, 3]], mesh_dim_names=("replicate", "shard"))
    meshckpt.restore(path, fresh := low_bit_job("AdamW4bit", hybrid))
    assert torch.equal(low_bit_step(fresh), low_bit_step(saved))


def test_unequal_shards_of_a_subclass_restore_as_they_were_and_no_other_way(devices, first, path):
    low_bit_step(saved := low_bit_job("AdamW8bit", devices[4], rows=66))
    meshckpt.save(path, saved)
    meshckpt.restore(path, fresh := low_bit_job("AdamW8bit", devices[4], rows=66))
    assert torch.equal(low_bit_step(fresh), low_bit_step(saved))
    if mesh := first[2]:
        with fails("mismatch", "OptimState8bit cannot be divided", on=mesh):
            meshckpt.restore(path, low_bit_job("AdamW8bit", devices[2], rows=66), mesh=mesh)


def quantized(kind, seed, mesh):
    torch.manual_seed(seed)
    model = nn.Sequential(nn.Linear(512, 256, bias=False, dtype=torch.bfloat16))
    if kind == "nf4":
        model[0].weight = nn.Parameter(to_nf4(model[0].weight.data), requires_grad=False)
    else:
        quantize_(model, Int8WeightOnlyConfig())
    return sharded(model, mesh)


@pytest.mark.parametrize(
    ("kind", "before", "after"),
    [("int8", 0, 0), ("nf4", 0, 0), ("nf4", 4, 4), ("nf4", 4, 2), ("nf4", 4, 0), ("nf4", 0, 4)],
)
def test_quantized_weights_give_the_same_output(devices, first, path, kind, before, after):
    inputs = torch.linspace(-1, 1, 512, dtype=torch.bfloat16)[None]
    meshckpt.save(path, {"model": meshckpt.torch.Marked(quantized(kind, 0, devices[before]), frozen=True)})
    if mesh := first[after or 4]:
        meshckpt.restore(path, {"model": (fresh := quantized(kind, 1, devices[after]))}, mesh=mesh)
        assert torch.equal(fresh(inputs), quantized(kind, 0, None)(inputs))


def test_a_quantized_tensor_appears_in_an_object(path):
    weight, inputs = quantized("int8", 0, None)[0].weight, torch.ones(1, 512, dtype=torch.bfloat16)
    meshckpt.save(path, {"it": Holder({"w": weight})})
    got = meshckpt.restore(path, {"it": Holder({})}).tree["it"].state["w"]
    assert type(got) is type(weight)
    assert torch.equal(nn.functional.linear(inputs, got), nn.functional.linear(inputs, weight))


@pytest.mark.parametrize("published", ["GPT2Model", "GPT2LMHeadModel"])
def test_one_call_loads_a_hugging_face_folder_into_a_sharded_model(world, devices, path, caplog, published):
    def config(layers):
        return transformers.GPT2Config(vocab_size=10, n_positions=8, n_embd=8, n_layer=layers, n_head=2)

    torch.manual_seed(0)
    original = getattr(transformers, published)(config(2)).bfloat16()
    original.save_pretrained(path, max_shard_size="2KB")
    world.barrier("published")
    wanted = {name: it.float() for name, it in original.base_model.state_dict().items()}

    with torch.device("meta"):
        model = fully_shard(transformers.GPT2LMHeadModel(config(2)), mesh=devices[4])
    model.to_empty(device="cpu")
    model.tie_weights()
    meshckpt.torch.load_pretrained(model, path)
    assert_same_tensors(model.transformer.state_dict(), wanted)
    assert torch.equal(whole(model.lm_head.weight), wanted["wte.weight"])
    assert "no place" not in caplog.text

    meshckpt.torch.load_pretrained(transformers.GPT2Model(config(1)), path)
    assert ("no place for the stored" in caplog.text) == (world.rank == 0)
    with fails("mismatch", "h.2.", on=world):
        meshckpt.torch.load_pretrained(transformers.GPT2Model(config(3)), path)


def two_layers(mesh, first_group=2):
    model = sharded(nn.Sequential(nn.Linear(4, 6), nn.Linear(6, 6)), mesh)
    parameters = list(model.parameters())
    groups = [{"params": parameters[:first_group], "lr": 0.5}, {"params": parameters[first_group:]}]
    return {"model": model, "optim": torch.optim.AdamW(groups)}


@pytest.fixture
def saved_by_position(process_group, path):
    torch.manual_seed(1)
    job = two_layers(None)
    job["model"](torch.ones(4)).square().sum().backward()
    job["optim"].param_groups[0]["lr"] = 0.25
    job["optim"].step()
    meshckpt.save(path, {name: part.state_dict() for name, part in job.items()})
    assert "optim/state/3/exp_avg" in meshckpt.open(path)
    return job


@pytest.mark.parametrize("ranks", [4, 0])
def test_slots_stored_by_position_restore_into_a_live_optimizer(devices, path, saved_by_position, ranks):
    meshckpt.restore(path, fresh := two_layers(devices[ranks]))
    assert [it["lr"] for it in fresh["optim"].param_groups] == [0.25, 0.001]
    for new, old in zip(fresh["model"].parameters(), saved_by_position["model"].parameters(), strict=True):
        moment = fresh["optim"].state[new]["exp_avg"]
        assert getattr(moment, "placements", None) == getattr(new, "placements", None)
        assert torch.equal(whole(moment), saved_by_position["optim"].state[old]["exp_avg"])


def test_positions_do_not_fill_other_groups(world, path, saved_by_position):
    with fails("mismatch", "optim/param_groups/0", on=world):
        meshckpt.restore(path, two_layers(None, first_group=3))


def test_positions_do_not_fill_pipeline_stages(world, path, saved_by_position):
    stage = two_layers(None)
    with fails("invalid_argument", "keyed by integers", on=world):
        meshckpt.restore(
            path, {f"stage_{world.rank}": stage["model"], "optim": stage["optim"]}, may_be_missing=["stage_*"]
        )
