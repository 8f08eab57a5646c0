"""State that only some ranks have, and input positions, across resumes and another number of ranks."""

import grain
import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.optim import ZeroRedundancyOptimizer
from torchdata.stateful_dataloader import StatefulDataLoader
from torchdata.stateful_dataloader.sampler import StatefulDistributedSampler

import meshckpt
from checks import Holder, assert_same, fails, pattern
from meshckpt import Feed
from torch_checks import assert_same_tensors

pytestmark = pytest.mark.usefixtures("process_group")


def owned(mesh, has_slots):
    """Each rank has all parameters, and the slots of its share of them."""
    model = nn.ParameterList(torch.ones(2) for _ in range(6))
    optimizer = torch.optim.SGD(model.parameters())
    for position in range(mesh.rank, 6, mesh.size) if has_slots else ():
        optimizer.state[model[position]] = {"momentum": torch.full((2,), float(position * has_slots)), "count": 1}
    return {"model": model, "optim": optimizer}


def tensors_of(job):
    return {
        position: job["optim"].state[it]["momentum"]
        for position, it in enumerate(job["model"])
        if it in job["optim"].state
    }


def test_a_slot_that_one_rank_kept_comes_back_on_that_rank_alone(world, path):
    job = owned(world, has_slots=1)
    for step in (1, 2):
        with meshckpt.Checkpointer(path) as checkpointer:
            checkpointer.save(step, job)
            checkpointer.restore(job := owned(world, has_slots=0))
        assert_same_tensors(tensors_of(job), tensors_of(owned(world, has_slots=1)))


def test_on_other_ranks_it_goes_to_those_that_have_it_and_is_never_copied_to_all(world, first, path):
    meshckpt.save(path, owned(world, has_slots=1))
    if mesh := first[3]:
        with fails("mismatch", "optim/state/0/", "only some of the 4 ranks", "first step", on=mesh):
            meshckpt.restore(path, owned(mesh, has_slots=0), mesh=mesh)
        meshckpt.restore(path, job := owned(mesh, has_slots=-1), mesh=mesh)
        assert_same_tensors(tensors_of(job), tensors_of(owned(mesh, has_slots=1)))


@pytest.mark.parametrize("given", [lambda zero: zero, lambda zero: zero.optim], ids=["itself", "inner"])
def test_zero_resumes_with_its_rates_on_any_number_of_ranks(world, first, path, given):
    def build(seed, group):
        torch.manual_seed(seed)
        model = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 3), nn.Linear(3, 1, bias=False))
        groups = [{"params": model[:2].parameters()}, {"params": model[2].parameters(), "lr": 0.2}]
        optimizer = ZeroRedundancyOptimizer(groups, torch.optim.AdamW, group, lr=0.05)
        return {"model": model, "optim": optimizer, "schedule": torch.optim.lr_scheduler.StepLR(optimizer, 2, 0.5)}

    def train(job, steps):
        for _ in range(steps):
            job["optim"].zero_grad()
            job["model"](torch.ones(3)).square().sum().backward()
            job["optim"].step()
            job["schedule"].step()
        return {name: it.clone() for name, it in job["model"].state_dict().items()}

    train(unbroken := build(0, None), 4)  # the rate has just changed, and the inner optimizer does not know yet
    meshckpt.save(path, {**unbroken, "optim": given(unbroken["optim"])})
    wanted = train(unbroken, 3)
    for count in (4, 3):
        group = dist.new_group(list(range(count)))
        if first[count]:
            resumed = build(1, group)
            meshckpt.restore(path, {**resumed, "optim": given(resumed["optim"])}, mesh=first[count])
            assert_same_tensors(train(resumed, 3), wanted)


def test_zero_restores_without_its_model(world, first, path):
    def build(group, steps):
        weights = [nn.Parameter(torch.ones(size)) for size in (1, 2, 3)]  # one rank gets none
        optimizer = ZeroRedundancyOptimizer(weights, torch.optim.SGD, group, lr=0.1, momentum=0.5)
        for _ in range(steps):
            for weight in weights:
                weight.grad = torch.full_like(weight, len(weight))
            optimizer.step()
        return optimizer

    meshckpt.save(path, {"optim": build(None, 2)})
    group = dist.new_group([0, 1])
    if first[2]:
        meshckpt.restore(path, {"optim": (fresh := build(group, 0))}, mesh=first[2])
        for weight in fresh.optim.param_groups[0]["params"]:
            assert fresh.optim.state[weight]["momentum_buffer"].tolist() == [1.5 * len(weight)] * len(weight)


def test_plain_dicts_with_keys_by_rank_give_each_rank_its_own(world, first, path):
    def loader(rank, fill):
        return {"workers": {f"rank_{rank}": fill * rank, "seed": fill}, "ranks": 4 * fill}

    meshckpt.save(path, {"w": pattern(1), "a": loader(world.rank, 1), "b": Holder(loader(world.rank, 1))})
    for a, b in ((loader(world.rank, 0), loader(world.rank, 0)), (None, {})):
        tree = meshckpt.restore(path, {"w": pattern(1), "a": a, "b": Holder(b)}).tree
        assert tree["a"] == tree["b"].state == loader(world.rank, 1)
    if mesh := first[2]:
        with fails("mismatch", "rank_2", on=mesh):
            meshckpt.restore(path, {"w": pattern(1), "a": loader(mesh.rank, 0), "b": Holder()}, mesh=mesh)


def test_a_new_ranks_key_is_missed_and_not_dropped(world, first, path):
    if mesh := first[1]:
        meshckpt.save(path, {"it": Holder({"w": pattern(1), "rank_0": 5})}, mesh=mesh)
    world.barrier("saved")
    with fails("mismatch", "it/rank_3", "not in the checkpoint", on=world):
        meshckpt.restore(path, {"it": Holder({"w": None, f"rank_{world.rank}": 0})})


@pytest.mark.parametrize(
    "own",
    [lambda rank: {f"rank_{rank}": rank}, lambda rank: [1, {rank: "x"}], lambda rank: [pattern(1)] * rank],
    ids=["no tensors", "within a list", "lists of other lengths"],
)
def test_an_empty_object_gets_what_its_rank_had(world, path, own):
    meshckpt.save(path, {"it": Holder(own(world.rank))})
    assert_same(meshckpt.restore(path, {"it": Holder([])}).tree["it"].state, own(world.rank))


def test_plain_lists_that_differ_are_refused_with_pythons_remedy(world, path):
    with fails("invalid_argument", "use PerRank", on=world):
        meshckpt.save(path, {"losses": [{"step": 0}] * (1 + world.rank)})


def test_objects_whose_tensors_differ_by_rank_get_their_own(world, path):
    mine = {f"layer{world.rank}": pattern(1 + world.rank)} if world.rank else {}
    meshckpt.save(path, {"stage": Holder(mine)})
    assert_same(meshckpt.restore(path, {"stage": Holder({})}).tree["stage"].state, mine)


SAMPLES, FEEDS = 96, 12


def torch_loader(feed, feeds=FEEDS):
    sampler = StatefulDistributedSampler(range(SAMPLES), feeds, feed, seed=1)
    return StatefulDataLoader(range(SAMPLES), batch_size=2, sampler=sampler)


def grain_loader(feed):
    return iter(grain.MapDataset.range(SAMPLES).shuffle(1)[feed::FEEDS].to_iter_dataset().batch(2))


@pytest.mark.parametrize("make_loader", [torch_loader, grain_loader])
def test_a_fixed_number_of_feeds_gives_each_sample_once_on_any_ranks(world, first, path, make_loader):
    seen = []
    for leg, count in enumerate((4, 2, 3, 4)):
        if mesh := first[count]:
            feeds = [Feed(it, make_loader(it)) for it in range(mesh.rank, FEEDS, mesh.size)]
            with meshckpt.Checkpointer(path, mesh=mesh) as checkpointer:
                checkpointer.restore({"input": feeds})
                for batches in zip(*(it.value for it in feeds), strict=True):
                    seen += np.concatenate(batches).tolist()
                    if leg < 3:
                        checkpointer.save(leg, {"input": feeds})
                        break
        world.barrier(f"leg {leg}")
    by_rank = [None] * world.size
    dist.all_gather_object(by_rank, seen)
    assert sorted(sample for theirs in by_rank for sample in theirs) == list(range(SAMPLES))


@pytest.mark.parametrize(("before", "after"), [(3, 4), (4, 3)])
def test_a_feed_for_each_rank_is_refused_on_other_ranks_whatever_the_options(world, first, path, before, after):
    if mesh := first[before]:
        meshckpt.save(path, {"input": Feed(mesh.rank, torch_loader(mesh.rank, before))}, mesh=mesh)
    world.barrier("saved")
    if mesh := first[after]:
        state = {"input": Feed(mesh.rank, torch_loader(mesh.rank, after))}
        with fails("mismatch", f"{before} shares", "keep the number of feeds", on=mesh):
            meshckpt.restore(path, state, mesh=mesh, may_be_missing=["input"], validation="contains_state")
        with fails("mismatch", "keep the number of feeds", on=mesh):
            meshckpt.restore(path, {"input": Feed(mesh.rank, None)}, mesh=mesh)


def blobs_in_containers(feed, at):
    return {"nested": {"own": meshckpt.PerRank(at)}, "input": [meshckpt.Feed(feed, {"at": at})]}


def test_plain_data_by_rank_or_by_feed_is_that_within_a_container_too(world, first, path):
    meshckpt.save(path, blobs_in_containers(world.rank, 7), mesh=world)
    stored = meshckpt.open(path)
    assert (stored.per_rank_names, stored.feed_names, stored.value_names) == (["nested/own"], ["input"], [])
    if mesh := first[2]:
        state = {"input": [meshckpt.Feed(it, {"at": 0}) for it in (mesh.rank, mesh.rank + 2)]}
        meshckpt.restore(path, state, mesh=mesh, validation="contains_state")
        assert [feed.value for feed in state["input"]] == [{"at": 7}] * 2
    world.barrier("restored")


@pytest.mark.parametrize("ranks", [1, 4])
def test_what_earlier_releases_stored_of_such_a_container_still_restores(world, first, path, monkeypatch, ranks):
    if mesh := first[ranks]:
        with monkeypatch.context() as as_in_release_0_5:
            as_in_release_0_5.setattr(meshckpt._state.parser.Parser, "_was_stored_as_data", lambda *_: True)
            meshckpt.save(path, blobs_in_containers(0, 7), mesh=mesh)
        assert "nested" in meshckpt.open(path).value_names
        state = blobs_in_containers(0, 0)
        meshckpt.restore(path, state, mesh=mesh)
        assert (state["nested"]["own"].value, state["input"][0].value) == (7, {"at": 7})
    world.barrier("restored")
