from collections import OrderedDict

import pytest
import torch
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import meshckpt
from checks import assert_same, fails
from meshckpt import PerRank, adapters
from torch_checks import assert_same_tensors, group_settings, snapshot


def make(seed, optimizer=torch.optim.AdamW, rows=5, first="embed"):
    torch.manual_seed(seed)
    model = nn.Sequential(OrderedDict([(first, nn.Embedding(rows, 4)), ("head", nn.Linear(4, 3))]))
    model.unused = nn.Parameter(torch.randn(2))
    groups = [{"params": [model.unused, model[0].weight]}, {"params": model.head.parameters(), "lr": 0.5}]
    return model, optimizer(groups, lr=0.01 * (1 + seed))


def train(model, optimizer, steps=2):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.arange(5)).square().sum().backward()
        optimizer.step()
    return snapshot(model, optimizer)


@pytest.fixture
def trained(tmp_path):
    model, optimizer = make(0)
    expected = train(model, optimizer)
    meshckpt.torch.save({"model": model, "optim": optimizer}, tmp_path / "c")
    return tmp_path / "c", expected


def test_odd_tensors_keep_their_bits(tmp_path):
    every = torch.arange(2**16, dtype=torch.int32).to(torch.int16)
    saved = {
        str(it): every.view(it).view(256, -1).t() for it in (torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2)
    }
    saved |= {
        "channels last": torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
        "parameter": nn.Parameter(torch.randn(3)),
        "scalar": torch.tensor(True),
        "empty": torch.empty(0, 8),
    }
    for wrap in (lambda it: it, PerRank):
        state = {name: torch.zeros_like(it) for name, it in saved.items()}
        meshckpt.torch.save({"t": wrap(saved)}, tmp_path / "c", overwrite=True)
        meshckpt.torch.load({"t": wrap(dict(state))}, tmp_path / "c")
        assert_same_tensors(state, saved)


def test_views_are_saved_by_their_values(tmp_path):
    number = torch.tensor([1 + 2j])
    meshckpt.torch.save({"conj": number.conj(), "expanded": torch.ones(1).expand(3)}, tmp_path / "c")
    stored = meshckpt.open(tmp_path / "c")
    assert (stored["conj"][0], list(stored["expanded"][:])) == (1 - 2j, [1, 1, 1])


def test_tensors_without_dense_memory_are_refused(tmp_path):
    with fails("invalid_argument", "model/w", "meta"):
        meshckpt.torch.save({"model": {"w": torch.empty(2, device="meta")}}, tmp_path / "c")
    with fails("unsupported", "model/w", "sparse"):
        meshckpt.torch.save({"model": {"w": torch.eye(2).to_sparse()}}, tmp_path / "c")


def test_tied_weights_restore_tied_or_not(tmp_path):
    def pair(tied):
        model = nn.Sequential(nn.Embedding(5, 4), nn.Linear(4, 5, bias=False))
        if tied:
            model[1].weight = model[0].weight
        return model, torch.optim.Adam(model.parameters())

    model, optimizer = pair(tied=True)
    expected = train(model, optimizer)
    meshckpt.torch.save({"model": model, "optim": optimizer}, tmp_path / "c")
    model, optimizer = pair(tied=True)
    meshckpt.torch.load({"model": model, "optim": optimizer}, tmp_path / "c")
    assert_same_tensors(snapshot(model, optimizer), expected)
    assert model[0].weight is model[1].weight
    untied, _ = pair(tied=False)
    meshckpt.torch.load({"model": untied}, tmp_path / "c", validation="contains_state")
    assert torch.equal(untied[1].weight, expected["0.weight"])


@pytest.mark.parametrize("name", ["AdamW", "NAdam", "Adafactor", "RMSprop", "SGD"])
def test_a_fresh_optimizer_gets_exactly_the_stored_slots(tmp_path, name):
    model, optimizer = make(0, getattr(torch.optim, name))
    expected = train(model, optimizer)
    meshckpt.torch.save({"model": model.state_dict(), "optim": optimizer}, tmp_path / "c")
    fresh_model, fresh = make(1, getattr(torch.optim, name))
    meshckpt.torch.load({"model": fresh_model, "optim": fresh}, tmp_path / "c")
    assert_same_tensors(snapshot(fresh_model, fresh), expected)
    assert fresh_model.unused not in fresh.state
    assert_same(group_settings(fresh), group_settings(optimizer))
    assert_same_tensors(train(fresh_model, fresh), train(model, optimizer))


def test_slots_are_stored_by_name_and_those_not_stored_go(trained):
    path, expected = trained
    assert "optim/state/head.weight/exp_avg" in meshckpt.open(path).tensors
    model, _ = make(1)
    optimizer = torch.optim.AdamW(
        [{"params": [model.head.bias, model.head.weight]}, {"params": [model[0].weight, model.unused]}]
    )
    model.unused.grad = torch.ones(2)
    optimizer.step()
    meshckpt.torch.load({"model": model, "optim": optimizer}, path)
    assert_same_tensors(snapshot(model, optimizer), expected)
    assert [group["lr"] for group in optimizer.param_groups] == [0.5, 0.01]


def test_without_a_checkpoint_or_after_a_mismatch_the_optimizer_is_untouched(trained, tmp_path):
    model, optimizer = make(1, rows=6)
    before = snapshot(model, optimizer)
    with meshckpt.Checkpointer(tmp_path / "run") as checkpointer:
        assert checkpointer.restore({"model": model, "optim": optimizer})[0] is None
    with fails("mismatch", "optim/state/embed.weight/exp_avg"):
        meshckpt.torch.load({"model": model, "optim": optimizer}, trained[0])
    with fails("mismatch", "different settings"):
        meshckpt.torch.load({"model": model, "optim": torch.optim.AdamW(model.parameters())}, trained[0])
    assert not optimizer.state
    assert_same_tensors(snapshot(model, optimizer), before)


def test_a_filter_leaves_the_optimizer_out(trained):
    model, optimizer = make(1)
    meshckpt.torch.load({"model": model, "optim": optimizer}, trained[0], filter=lambda name: name.startswith("model/"))
    assert torch.equal(model.head.weight, trained[1]["head.weight"])
    assert (len(optimizer.state), optimizer.param_groups[0]["lr"]) == (0, 0.02)


def test_torchs_own_state_dict_helpers_work_with_it(trained, tmp_path):
    path, expected = trained
    model, optimizer = make(1)
    state = dict(zip(("model", "optim"), get_state_dict(model, optimizer), strict=True))
    meshckpt.torch.load(state, path)
    set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optim"])
    assert_same_tensors(snapshot(model, optimizer), expected)

    meshckpt.torch.save(dict(zip(("model", "optim"), get_state_dict(model, optimizer), strict=True)), tmp_path / "d")
    model, optimizer = make(2)
    meshckpt.torch.load({"model": model, "optim": optimizer}, tmp_path / "d")
    assert_same_tensors(snapshot(model, optimizer), expected)


def test_a_bare_state_dict_with_integer_keys_is_filled(tmp_path):
    model, optimizer = make(0)
    expected = train(model, optimizer)
    meshckpt.torch.save({"model": model.state_dict(), "optim": optimizer.state_dict()}, tmp_path / "c")
    model, optimizer = make(1)
    state = {"model": model.state_dict(), "optim": optimizer.state_dict()}
    meshckpt.torch.load(state, tmp_path / "c")
    optimizer.load_state_dict(state["optim"])
    assert_same_tensors(snapshot(model, optimizer), expected)


def test_one_rule_adapts_a_weight_and_the_slots_of_a_fresh_optimizer(trained):
    path, expected = trained
    model, optimizer = make(1, rows=8)
    slots = ["optim/state/*/exp_avg", "optim/state/*/exp_avg_sq"]
    grow = adapters.with_slots(adapters.resize("model/embed.weight"), "model/*", slots)
    meshckpt.torch.load({"model": model, "optim": optimizer}, path, adapters=[grow])
    moment = optimizer.state[model[0].weight]["exp_avg"]
    assert torch.equal(moment, torch.cat([expected["embed.weight:exp_avg"], torch.zeros(3, 4)]))

    model, optimizer = make(1, first="tokens")
    meshckpt.torch.load({"model": model, "optim": optimizer}, path, adapters=[adapters.rename("*embed*", "*tokens*")])
    assert_same_tensors(snapshot(model, optimizer), {k.replace("embed", "tokens"): v for k, v in expected.items()})


def test_padding_that_keeps_finds_zeros_in_new_slots(trained):
    path, _ = trained
    model, optimizer = make(1, rows=64)
    rows = model[0].weight[5:].clone()
    grow = adapters.with_slots(
        adapters.resize("model/embed.weight", padding="keep"), "model/*", ["optim/state/*/exp_avg"]
    )
    grow = adapters.chain([grow, adapters.resize("optim/state/embed.weight/exp_avg_sq", padding="keep")])
    torch.use_deterministic_algorithms(True)  # torch.empty then gives NaN
    try:
        meshckpt.torch.load({"model": model, "optim": optimizer}, path, adapters=[grow])
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(model[0].weight[5:], rows)
    assert not any(optimizer.state[model[0].weight][slot][5:].any() for slot in ("exp_avg", "exp_avg_sq"))


@pytest.mark.parametrize("name", ["AdamW", "Adafactor"])
def test_renamed_parameters_get_exactly_their_own_slots(tmp_path, name):
    model, optimizer = make(0, getattr(torch.optim, name))
    expected = train(model, optimizer)
    meshckpt.torch.save({"model": model, "optim": optimizer}, tmp_path / "c")
    model, optimizer = make(1, getattr(torch.optim, name))
    places = ("model/", "optim/state/", "optim/param_groups/")
    rules = [adapters.rename(f"{place}*", f"{place}net.*") for place in places]
    meshckpt.torch.load({"model": nn.ModuleDict({"net": model}), "optim": optimizer}, tmp_path / "c", adapters=rules)
    assert_same_tensors(snapshot(model, optimizer), expected)
    assert model.unused not in optimizer.state


class ScaledWeightDouble(torch.Tensor):
    """A test double for the weights of fp8 training, which lose their precomputed scale when detached."""

    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, weight):
        wrapper = torch.Tensor._make_wrapper_subclass(cls, weight.shape, dtype=weight.dtype)
        wrapper.weight, wrapper.scale = weight, None
        return wrapper

    def __tensor_flatten__(self):
        return ["weight"] if self.scale is None else ["weight", "scale"], None

    @classmethod
    def __torch_dispatch__(cls, function, types, args, kwargs=None):
        assert function is torch.ops.aten.detach.default
        return cls(args[0].weight)


def test_a_wrapped_weight_with_a_precomputed_scale_is_stored_as_the_weight(tmp_path):
    model = nn.Module()
    model.w = nn.Parameter(ScaledWeightDouble(torch.arange(3.0)))
    model.w.scale = torch.ones(())
    meshckpt.torch.save({"model": model, "optim": torch.optim.SGD(model.parameters())}, tmp_path / "c")
    assert list(meshckpt.open(tmp_path / "c")["model/w"][:]) == [0, 1, 2]


def test_float32_slots_of_bfloat16_weights_are_not_rounded(tmp_path):
    def pair():
        model = nn.Linear(2, 2, bias=False, dtype=torch.bfloat16)
        return model, torch.optim.SGD(model.parameters(), lr=torch.tensor(0.25))

    model, optimizer = pair()
    optimizer.state[model.weight]["master"] = torch.full((2, 2), 1 + 2**-20)
    meshckpt.torch.save({"model": model, "optim": optimizer}, tmp_path / "c")
    fresh_model, fresh = pair()
    meshckpt.torch.load({"model": fresh_model, "optim": fresh}, tmp_path / "c")
    assert_same_tensors(snapshot(fresh_model, fresh), snapshot(model, optimizer))
    assert torch.equal(fresh.param_groups[0]["lr"], torch.tensor(0.25))


def test_schedulers_and_generators_go_on_where_they_were(tmp_path):
    def job(seed):
        model, optimizer = make(seed)
        return {
            "model": model,
            "optim": optimizer,
            "steps": torch.optim.lr_scheduler.MultiStepLR(optimizer, [3 + seed], gamma=0.5),
            "plateau": torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer),
            "rng": PerRank([torch.random, torch.Generator().manual_seed(seed)]),
        }

    def advance(state):
        for _ in range(2):
            state["optim"].step()
            state["steps"].step()
        return state["steps"].get_last_lr(), torch.rand(1).item(), torch.rand(1, generator=state["rng"].value[1]).item()

    first = job(0)
    advance(first)
    meshckpt.torch.save(first, tmp_path / "c")
    expected = advance(first)
    second = job(5)
    meshckpt.torch.load(second, tmp_path / "c")
    assert advance(second) == expected
    assert expected[0] == [0.005, 0.25]
    assert_same(second["plateau"].state_dict(), first["plateau"].state_dict())


def test_compiled_modules_and_stages_keep_the_plain_names(trained):
    path, expected = trained
    model, optimizer = make(1)
    halves = [nn.ModuleDict({"head": torch.compile(model.head, backend="eager")}), nn.ModuleDict({"embed": model[0]})]
    halves[1].unused = model.unused
    optimizers = [torch.optim.AdamW(half.parameters()) for half in halves]
    meshckpt.torch.load({"model": meshckpt.torch.Stages(halves), "optim": meshckpt.torch.Stages(optimizers)}, path)
    optimizer.state = optimizers[0].state | optimizers[1].state
    assert_same_tensors(snapshot(model, optimizer), expected)
