"""An object with `load_state_dict` gets the stored structure, and a checkpoint can be read with no target at all."""

from collections import OrderedDict, defaultdict, namedtuple

import jax
import numpy as np
import pytest
import torch
from torch import nn

import meshckpt
from checks import Holder, assert_same, fails, pattern
from meshckpt import PerRank, Tensor, adapters
from torch_checks import assert_same_tensors, assert_same_tree, snapshot

Sample = namedtuple("Sample", "x reward")

CHANGES = {
    "appears": (torch.arange(3), None),
    "goes": (None, torch.arange(3)),
    "grows": ({"seen": torch.arange(5.0), "n": 5}, {"seen": torch.empty(0), "n": 0}),
    "changes dtype": ({"a": pattern(2, "int8")}, {"a": np.zeros(2)}),
    "number becomes tensor": ({"best": torch.tensor(0.5)}, {"best": float("inf")}),
    "longer list": ([pattern(2), Sample(pattern(1), 1.0), "x"], []),
    "shorter list": ((pattern(2),), (np.zeros(2, "f4"), np.zeros(1), 3)),
    "other keys": ({2: pattern(1), "a/b": pattern(2), (1, "x"): None}, {"old": np.zeros(1), 2: None}),
    "other order": (OrderedDict(b=pattern(1), a=pattern(2)), OrderedDict(a=np.zeros(2, "f4"), b=np.zeros(1, "f4"))),
    "list becomes dict": ({"k": {"0": pattern(1)}}, {"k": [np.zeros(1, "f4")]}),
    "defaultdict": (defaultdict(list, k=[pattern(1)]), None),
    "read-only": ({"a": pattern(2, "uint8")}, {"a": np.frombuffer(b"xx", "uint8")}),
    "expanded": (torch.arange(3.0), torch.zeros(1).expand(3)),
    "one placeholder twice": ([torch.ones(2), torch.arange(2.0)], [torch.zeros(2)] * 2),
    "bytearray": (bytearray(b"long"), bytearray()),
}


@pytest.mark.parametrize("validation", ["exact", "contains_state"])
@pytest.mark.parametrize("name", [it for it in CHANGES if it != "other keys"])
def test_an_object_gets_what_was_stored_whatever_it_holds(tmp_path, name, validation):
    saved, fresh = CHANGES[name]
    meshckpt.save(tmp_path / "c", {"it": Holder(saved)})
    assert_same_tree(
        meshckpt.restore(tmp_path / "c", {"it": Holder(fresh)}, validation=validation).tree["it"].state, saved
    )


def test_a_dict_gains_keys_unless_the_checkpoint_may_hold_more_than_is_wanted(tmp_path):
    saved, fresh = CHANGES["other keys"]
    meshckpt.save(tmp_path / "c", Holder(saved))
    assert_same_tree(meshckpt.restore(tmp_path / "c", Holder(dict(fresh))).tree.state, saved)
    assert_same_tree(meshckpt.restore(tmp_path / "c", Holder()).tree.state, saved)
    report = meshckpt.restore(tmp_path / "c", Holder({2: None}), validation="contains_state")
    assert (list(report.tree.state), report.ignored) == ([2], ["1/x", "a/b"])


def test_a_state_without_tensors_gets_its_structure_too(tmp_path):
    saved = {"a": 1, 2: [3]}
    meshckpt.save(tmp_path / "c", Holder(saved))
    assert list(meshckpt.open(tmp_path / "c")) == ["2", "a"]
    report = meshckpt.restore(tmp_path / "c", Holder({}))
    assert (report.tree.state, report.restored, report.ignored) == (saved, ["2", "a"], [])
    report = meshckpt.restore(tmp_path / "c", {"x": {"a": 0, "2": 0}}, adapters=[adapters.rename("*", "x/*")])
    assert (report.tree, report.adapted) == ({"x": {"a": 1, "2": [3]}}, ["x/2", "x/a"])
    report = meshckpt.restore(tmp_path / "c", {"a": 0}, filter=lambda name: name == "a")
    assert (report.tree, report.kept) == ({"a": 1}, [])


def test_jax_arrays_and_keys_appear_and_the_rest_is_restored_in_place(tmp_path):
    meshckpt.save(tmp_path / "c", {"it": Holder([jax.numpy.arange(3), jax.random.key(4)]), "step": 5})
    state = {"it": Holder(), "step": 0}
    meshckpt.restore(tmp_path / "c", state)
    array, key = state["it"].state
    assert (array.tolist(), key, state["step"]) == ([0, 1, 2], jax.random.key(4), 5)


def test_what_a_filter_or_a_pattern_spares_stays(tmp_path):
    meshckpt.save(tmp_path / "c", {"it": Holder({"a": pattern(2), "b": pattern(3)})})
    for option in ({"may_be_missing": ["it/new"]}, {"filter": lambda name: name != "it/new"}):
        state = Holder({"a": None, "new": np.ones(1)})
        meshckpt.restore(tmp_path / "c", {"it": state}, **option)
        assert_same(state.state, {"a": pattern(2), "new": np.ones(1), "b": pattern(3)})
    state = Holder({"a": np.zeros(4, "f4")})
    meshckpt.restore(tmp_path / "c", {"it": state}, adapters=[adapters.resize("it/a"), adapters.drop("it/b")])
    assert_same(state.state, {"a": np.array([0, 1, 0, 0], "f4")})


def test_shards_and_plain_containers_are_validated(tmp_path):
    meshckpt.save(tmp_path / "c", {"it": Holder({"w": Tensor.sharded(pattern(4), [4], "ranks"), "n": pattern(1)})})
    with fails("mismatch", "it/w", "[4]", "[5]"):
        meshckpt.restore(tmp_path / "c", {"it": Holder({"w": Tensor.sharded(pattern(5), [5], "ranks")})})
    with fails("mismatch", "it/w", "not in the state"):
        meshckpt.restore(tmp_path / "c", {"it": Holder({})})
    with fails("mismatch", "it/n"):
        meshckpt.restore(tmp_path / "c", {"it": {"w": pattern(4), "n": pattern(2)}})


class Trainer:
    """It gives its model's state as a dict of its own, and loads it leniently, so only meshckpt can see a mismatch."""

    def __init__(self, *widths):
        self.models = [nn.Sequential(*(nn.Linear(2, it) for it in widths))]

    def state_dict(self):
        return {"model": dict(self.models[0].state_dict())}

    def load_state_dict(self, state):
        self.models[0].load_state_dict(state["model"], strict=False)


@pytest.mark.parametrize("widths", [(2, 4), (2,), (2, 3, 3)])
def test_a_module_within_an_object_is_validated(tmp_path, widths):
    meshckpt.save(tmp_path / "c", {"it": Trainer(2, 3)})
    with fails("mismatch", "it/model/"):
        meshckpt.restore(tmp_path / "c", {"it": Trainer(*widths)})
    with fails("mismatch", "it/model/"):
        meshckpt.restore(tmp_path / "c", {"it": Holder({"model": Trainer(*widths).models[0].state_dict()})})


class Observed(nn.Linear):
    def __init__(self, peaks):
        super().__init__(2, 2)
        self.peaks = peaks

    def get_extra_state(self):
        return self.peaks

    def set_extra_state(self, state):
        self.peaks = state


@pytest.mark.parametrize("name", ["appears", "goes", "grows", "longer list"])
def test_extra_state_is_an_objects_state(tmp_path, name):
    saved, fresh = (nn.Sequential(Observed(it)) for it in CHANGES[name])
    with meshckpt.Checkpointer(tmp_path) as checkpointer:
        checkpointer.save(1, {"model": saved})
        checkpointer.restore({"model": fresh})
    assert_same_tree(dict(fresh.state_dict()), dict(saved.state_dict()))


class Metric(nn.Linear):
    """It adds to its state dict, as torchmetrics does. With `halves`, that has its weight only in another form."""

    def __init__(self, seen, width=2, halves=False):
        super().__init__(2, width)
        self.seen, self.halves = seen, halves

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        weight = self.weight.detach()
        destination.update(weight=weight.half() if self.halves else weight, bias=self.bias.detach(), seen=self.seen)

    def _load_from_state_dict(self, state, *rest):
        self.seen = state.pop("seen")
        super()._load_from_state_dict(state, *rest)


@pytest.mark.parametrize("name", ["appears", "goes", "grows", "longer list"])
def test_what_a_module_adds_to_its_parameters_is_an_objects_state(tmp_path, name):
    saved, fresh = map(Metric, CHANGES[name])
    with meshckpt.Checkpointer(tmp_path) as checkpointer:
        checkpointer.save(1, {"model": saved})
        checkpointer.restore({"model": fresh})
    assert_same_tree(dict(fresh.state_dict()), dict(saved.state_dict()))


@pytest.mark.parametrize("halves", [False, True])
def test_its_parameters_are_still_validated_in_any_form(tmp_path, halves):
    meshckpt.save(tmp_path / "c", Metric(0, 2, halves))
    with fails("mismatch", "weight", "[3,2]"):
        meshckpt.restore(tmp_path / "c", Metric(0, 3, halves))


class Optimizers:
    def __init__(self, parts):
        self.parts = parts

    def state_dict(self):
        return {"parts": [it.state_dict() for it in self.parts]}

    def load_state_dict(self, state):
        for part, own in zip(self.parts, state["parts"], strict=True):
            part.load_state_dict(own)


@pytest.mark.parametrize("steps", [(1, 0), (0, 1)], ids=["into fresh ones", "from fresh ones"])
@pytest.mark.parametrize("form", ["wrapper", "bare", "lacking"])
def test_optimizers_within_lists_get_exactly_the_stored_slots(tmp_path, form, steps):
    def job(count):
        model = nn.Linear(2, 2)
        parts = [torch.optim.Adam([it]) for it in model.parameters()]
        model(torch.ones(2)).sum().backward()
        for part in parts * count:
            part.step()
        return model, Optimizers(parts)

    (model, saved), (fresh_model, fresh) = map(job, steps)
    meshckpt.save(tmp_path / "c", {"model": model, "optim": saved})
    target = {"wrapper": fresh, "bare": fresh.state_dict(), "lacking": Holder()}[form]
    got = meshckpt.restore(tmp_path / "c", {"model": fresh_model, "optim": target}).tree["optim"]
    if form != "wrapper":
        fresh.load_state_dict(getattr(got, "state", got))
    for one, other in zip(fresh.parts, saved.parts, strict=True):
        assert_same_tensors(snapshot(fresh_model, one), snapshot(model, other))


def test_a_whole_checkpoint_reads_as_the_tree_that_was_saved(tmp_path):
    tree = {"a": [pattern(2), Sample(pattern(()), {3: pattern(1), "x/y": ()})], "b": {"c": 1}}
    meshckpt.save(tmp_path / "c", {**tree, "it": Holder((pattern(1),)), "own": PerRank("mine")})
    assert_same(meshckpt.read_tree(tmp_path / "c"), {**tree, "it": (pattern(1),), "own": {0: "mine"}})
    assert torch.equal(meshckpt.read_tree(tmp_path / "c", library="torch")["a"][0], torch.arange(2.0))
    assert isinstance(meshckpt.read_tree(tmp_path / "c", library="jax")["a"][0], jax.Array)
    assert not any(it.annotations for it in meshckpt.open(tmp_path / "c").tensors.values())


def test_a_name_that_continues_another_keeps_its_slash(tmp_path):
    meshckpt.save(tmp_path / "c", {"a": pattern(1), "a/b": pattern(2), "c/d": 3})
    assert_same(meshckpt.read_tree(tmp_path / "c"), {"a": pattern(1), "a/b": pattern(2), "c/d": 3})
