"""Ties, wrappers, buffers, marks and odd slots, and the saves of a series."""

import time
import weakref
from collections import deque, namedtuple

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

import meshckpt
from checks import Holder, fails, pattern
from meshckpt.torch import Marked
from torch_checks import assert_same_tensors, assert_same_tree, snapshot

Factors = namedtuple("Factors", "left right")


def language_model(tied):
    model = nn.ModuleDict({"head": nn.Linear(2, 4, bias=False), "embed": nn.Embedding(4, 2)})
    if tied:
        model.head.weight = model.embed.weight
    return model


def test_a_tied_weight_restores_from_a_file_that_has_it_once(tmp_path):
    safetensors.torch.save_file({"embed.weight": torch.ones(4, 2)}, tmp_path / "model.safetensors")
    model = language_model(tied=True)
    assert meshckpt.restore(tmp_path, model).restored == ["embed.weight", "head.weight"]
    assert model.head.weight.sum() == 8
    with fails("mismatch", "head.weight"):
        meshckpt.restore(tmp_path, language_model(tied=False))


@pytest.mark.parametrize("was_tied", [True, False])
def test_different_values_for_one_buffer_get_a_warning_that_names_both(tmp_path, caplog, was_tied):
    saved, model, shared = language_model(was_tied), language_model(tied=True), np.zeros(2, "f4")
    meshckpt.save(tmp_path / "c", {"model": saved, "a": pattern(2), "b": pattern(2) + (not was_tied)})
    meshckpt.restore(tmp_path / "c", {"model": model, "a": shared, "b": shared[:]})
    assert torch.equal(model.embed.weight, saved.head.weight)
    assert list(shared) == [0, 1]
    told = [message.partition(" share")[0] for message in caplog.messages]
    assert told == ([] if was_tied else ["meshckpt: model/head.weight and model/embed.weight", "meshckpt: a and b"])


VIEWS = {"transposed": lambda it: it.T, "flat": lambda it: it.reshape(-1), "column": lambda it: it[:, 1]}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize("library", [np.asarray, torch.as_tensor])
def test_a_view_is_tied_to_the_array_that_it_lies_in(tmp_path, caplog, library, view):
    whole = pattern((2, 3))
    for name, stored in {"equal": {"v": view(whole)}, "once": {}, "different": {"v": view(whole) + 1}}.items():
        meshckpt.save(tmp_path / name, {"w": whole, **stored})
        target = library(np.zeros_like(whole))
        report = meshckpt.restore(tmp_path / name, {"w": target, "v": view(target)})
        assert (target.tolist(), report.restored) == (whole.tolist(), ["v", "w"])
        assert ("w and v share their memory" in caplog.text) == (name == "different")


def test_views_that_only_interleave_are_not_tied(tmp_path, caplog):
    whole, target = pattern((3, 3)), np.zeros((3, 3), "f4")
    meshckpt.save(tmp_path / "c", [whole[:, ::2], whole[:, 1]])
    meshckpt.restore(tmp_path / "c", [target[:, ::2], target[:, 1]])
    assert (target.tolist(), caplog.messages) == (whole.tolist(), [])


def test_an_average_that_starts_as_the_weight_itself_gets_memory_of_its_own(tmp_path, caplog):
    saved, model = nn.Linear(2, 2), nn.Linear(2, 2)
    meshckpt.save(tmp_path / "c", {"average": Holder(torch.ones(2, 2)), "model": saved})
    meshckpt.restore(tmp_path / "c", {"average": (average := Holder(model.weight.detach())), "model": model})
    assert_same_tree([average.state, model.weight.data], [torch.ones(2, 2), saved.weight.data])
    assert not caplog.messages


def in_module(part):
    """As DistributedDataParallel names it."""
    return nn.ModuleDict({"module": part})


def compiled(part):
    return torch.compile(part, backend="eager")


WRAPS = {"plain": lambda it: it, "ddp": in_module, "all": lambda it: in_module(checkpoint_wrapper(compiled(it)))}


@pytest.mark.parametrize("form", ["with model", "alone", "state dict"])
@pytest.mark.parametrize(("before", "after"), [("plain", "all"), ("all", "plain"), ("ddp", "all")])
def test_wrappers_do_not_matter_at_any_depth(tmp_path, before, after, form):
    def job(wrap):
        layer = nn.Linear(2, 2)
        model = nn.Sequential(nn.Sequential(WRAPS[wrap](layer)))
        optimizer = torch.optim.Adam(model.named_parameters())
        beside = {"with model": {"model": model}, "alone": {}, "state dict": {"model": model.state_dict()}}[form]
        return layer, optimizer, {**beside, "optim": optimizer}

    (layer, optimizer, saved), (fresh_layer, fresh_optimizer, fresh) = job(before), job(after)
    layer(torch.ones(2)).sum().backward()
    optimizer.step()
    meshckpt.save(tmp_path / "c", saved)
    meshckpt.restore(tmp_path / "c", fresh)
    if form == "alone":
        fresh_layer.load_state_dict(layer.state_dict())
    assert_same_tensors(snapshot(fresh_layer, fresh_optimizer), snapshot(layer, optimizer))


def test_patterns_match_stored_names_with_their_wrappers_and_no_entry_serves_twice(tmp_path):
    saved = nn.ModuleDict({"part": in_module(nn.Linear(2, 2))})
    meshckpt.save(tmp_path / "c", saved)
    model = nn.ModuleDict({"part": nn.Linear(2, 2)})
    report = meshckpt.restore(tmp_path / "c", model, filter=lambda name: name == "part.module.bias")
    assert report.restored == ["part.module.bias"]
    assert torch.equal(model.part.bias, saved.part.module.bias)
    saved.part.bias = nn.Parameter(torch.zeros(2))
    with fails("mismatch", "part.bias", "not in the checkpoint"):
        meshckpt.restore(tmp_path / "c", saved)


def test_buffers_that_no_checkpoint_has_are_named(tmp_path, caplog):
    def build():
        model = nn.Sequential(nn.Linear(2, 2))
        model[0].register_buffer("frequencies", torch.ones(2), persistent=False)
        return model

    with torch.device("meta"):
        empty, half_made = build().to_empty(device="cpu"), build()
    half_made.load_state_dict(empty.state_dict(), assign=True)
    with meshckpt.Checkpointer(tmp_path) as checkpointer:
        checkpointer.save(1, {"model": build()})
        checkpointer.restore({"model": empty})
        assert checkpointer.last_restore_report().unsaved_buffers == ["model/0.frequencies"]
        assert not caplog.messages
        checkpointer.restore({"model": half_made})
    assert "still on meta: model/0.frequencies" in caplog.text


def test_a_marked_module_links_what_needs_no_gradient_and_casts_its_parameters(tmp_path):
    def build():
        return nn.Sequential(nn.Linear(256, 256, bias=False), nn.BatchNorm1d(256))

    model, fresh = build(), build()
    optimizer = torch.optim.Adam(model[1].parameters())
    state = {"model": Marked(model, frozen=True, stored_as=torch.bfloat16), "optim": optimizer}
    linked = []
    with meshckpt.Checkpointer(tmp_path, keep_last_n=2) as checkpointer:
        for step, trains in enumerate([False, False, False, True]):
            model[0].weight.requires_grad_(trains)
            model(torch.randn(3, 256)).sum().backward()
            optimizer.step()
            checkpointer.save(step, state)
            checkpointer.wait()
            linked.append(checkpointer.last_report().linked_bytes)
        checkpointer.restore({"model": Marked(fresh), "optim": torch.optim.Adam(fresh[1].parameters())}, step=2)
        stored = meshckpt.open(checkpointer.path(3))
    assert linked == [0, 0, 256 * 256 * 2, 0]
    assert torch.equal(fresh[0].weight, model[0].weight.bfloat16().float())
    assert [stored[f"model/1.{it}"].dtype_name for it in ("weight", "running_mean")] == ["bfloat16", "float32"]
    assert "optim/state/1.weight/exp_avg" in stored


def with_slots(**slots):
    model = nn.Linear(2, 2, bias=False, dtype=torch.bfloat16)
    optimizer = torch.optim.SGD(model.parameters())
    optimizer.state[model.weight].update(slots)
    return {"model": model, "optim": optimizer}


def slots_of(job):
    return dict(sorted(job["optim"].state[job["model"].weight].items()))


@pytest.mark.parametrize("own", [{}, {"history": torch.zeros(1), "factors": None}], ids=["fresh", "used"])
def test_slots_keep_their_dtype_and_class_at_any_depth(tmp_path, own):
    exact = torch.full((2,), 1 + 2**-20)
    saved = with_slots(
        blocks={0: [exact, (torch.arange(2),)]},
        factors=Factors(exact, "eigen"),
        history=torch.arange(7.0),
        mode="warm",
        recent=deque([exact], maxlen=3),
    )
    meshckpt.save(tmp_path / "c", saved)
    meshckpt.restore(tmp_path / "c", fresh := with_slots(**own))
    got, wanted = slots_of(fresh), slots_of(saved)
    assert got["recent"].maxlen == 3
    for slots in (got, wanted):
        slots.update(recent=list(slots["recent"]))
    assert_same_tree(got, wanted)


def test_a_slot_that_is_an_object_is_filled_and_never_replaced_by_its_state(tmp_path):
    meshckpt.save(tmp_path / "c", with_slots(projector=Holder({"basis": torch.ones(3)})))
    meshckpt.restore(tmp_path / "c", used := with_slots(projector=Holder()))
    assert_same_tree(slots_of(used)["projector"].state, {"basis": torch.ones(3)})
    with fails("mismatch", "projector", "Holder", "one step"):
        meshckpt.restore(tmp_path / "c", with_slots())


def test_each_save_of_a_series_sees_what_has_changed_since_the_last(tmp_path):
    job = with_slots()
    weight, slots = job["model"].weight, job["optim"].state[job["model"].weight]
    extra = job["extra"] = {"a": torch.arange(4.0).view(2, 2), "b": torch.ones(2, 2), "n": 0}
    changes = [
        lambda: None,
        lambda: extra["a"].add_(1),
        lambda: extra["a"].t_(),
        lambda: extra.update(a=extra["b"], b=extra["a"], n=1),
        lambda: extra.update(a=extra["a"].view(torch.int32)),
        lambda: extra.update(a=extra["a"][:1]),
        lambda: extra.update(c=extra.pop("a")),
        lambda: extra.update(d=[torch.zeros(1)]),
        lambda: extra.update(d=tuple(extra["d"])),
        lambda: setattr(weight, "data", torch.ones_like(weight)),
        lambda: slots.update(m=torch.ones(2, 2)),
        lambda: slots.update(m=slots["m"] * 2, count=3),
        lambda: job["optim"].param_groups[0].update(lr=0.5),
    ]
    with meshckpt.Checkpointer(tmp_path / "run", background=False) as checkpointer:
        for step, change in enumerate(changes):
            change()
            checkpointer.save(step, job)
            meshckpt.save(tmp_path / "alone", job, overwrite=True)
            trees = (meshckpt.read_tree(it, library="torch") for it in (checkpointer.path(step), tmp_path / "alone"))
            assert_same_tree(*trees)


@pytest.mark.usefixtures("no_garbage_collection")
def test_a_series_keeps_no_tensor_alive_between_saves(tmp_path):
    with meshckpt.Checkpointer(tmp_path) as checkpointer:
        job, state = with_slots(m=torch.ones(2, 2)), {"w": torch.ones(3)}
        memory = [weakref.ref(it.untyped_storage()) for it in (state["w"], slots_of(job)["m"])]
        checkpointer.save(1, {**job, "it": Holder(state)})
        state.clear()
        job["optim"].state.clear()
        assert [it() for it in memory] == [None, None]


def test_a_state_dict_hook_gets_detached_tensors(tmp_path):
    model = nn.Sequential(nn.Linear(2, 2))
    model[0].register_state_dict_post_hook(lambda _, state, *rest: state.update(copy=state["0.bias"].numpy()))
    with meshckpt.Checkpointer(tmp_path) as checkpointer:
        checkpointer.save(1, model)
    assert list(meshckpt.open(checkpointer.path(1))["copy"][:]) == model[0].bias.tolist()


def test_the_stall_covers_reading_the_metrics_and_the_state(tmp_path):
    class Slow:
        def item(self):
            time.sleep(0.2)
            return 1

    with meshckpt.Checkpointer(tmp_path) as checkpointer:
        checkpointer.save(1, lambda: {"n": Slow().item()}, metrics={"loss": Slow()})
        checkpointer.wait()
        assert checkpointer.last_report().seconds >= checkpointer.last_report().stall_seconds >= 0.4
