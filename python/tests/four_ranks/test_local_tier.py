"""The local tier, with all ranks on one host. The C++ tests lose hosts."""

import logging
import time

import numpy as np
import pytest

import meshckpt
from checks import Cursor, Holder, assert_same, fails, pattern

SHAPE = (240, 600)


@pytest.fixture
def options(path):
    host = path.with_suffix(".host")
    host.mkdir(parents=True, exist_ok=True)
    local = {"dir": host, "save_policy": meshckpt.every_n_steps(2), "copies": 1}
    return {"save_policy": meshckpt.every_n_steps(100), "local": local}


def state_at(step, mesh, layout="ranks"):
    whole = pattern(SHAPE) + step
    mine = whole[mesh.local_box(SHAPE, layout).index].copy()
    return {"w": meshckpt.Tensor.sharded(mine, SHAPE, layout), "seen": step}, mine


def train_and_die(path, mesh, options, last, make_state=state_at):
    checkpointer = meshckpt.Checkpointer(path, mesh=mesh, **options)
    saved = [checkpointer.save(step, make_state(step, mesh)[0]) for step in range(1, last + 1)]
    checkpointer.wait()
    checkpointer.abandon()
    mesh.barrier("dead")
    return checkpointer, saved


def test_an_adapter_reads_every_ranks_state_of_a_local_step(world, path, options):
    seen = {}

    class Looking(meshckpt.CheckpointAdapter):
        def is_applicable(self, checkpoint):
            seen.update(checkpoint["own"])
            return False

        def get_reshard_callback(self, name):
            return None

    train_and_die(path, world, options, 2, lambda step, mesh: ({"own": meshckpt.PerRank(mesh.rank + step)}, None))
    for adapters in ([], [Looking()]):
        state = {"own": meshckpt.PerRank(-1)}
        meshckpt.Checkpointer(path, mesh=world, read_only=True, **options).restore(state, adapters=adapters)
        assert state["own"].value == world.rank + 2
    assert seen == {rank: rank + 2 for rank in range(world.size)}


@pytest.mark.parametrize("borrow", [False, True])
def test_a_smaller_job_resumes_from_the_newest_local_step_and_drains_it(world, first, path, options, borrow):
    dead, saved = train_and_die(path, world, options | {"borrow": borrow}, 7)
    assert (any(saved), dead.last_report()) == (False, None)
    assert (dead.last_local_report().step, dead.last_local_report().tier) == (6, "local")
    if mesh := first[3]:
        state, mine = state_at(-1, mesh, "-, ranks")
        with meshckpt.Checkpointer(path, mesh=mesh, **options) as checkpointer:
            assert (checkpointer.steps(), checkpointer.local_steps()) == ([], [4, 6])
            step, state = checkpointer.restore(state)
            assert (step, state["seen"], checkpointer.last_restore_report().tier) == (6, 6, "local")
            assert_same(mine, state_at(6, mesh, "-, ranks")[1])
        assert (checkpointer.steps(), checkpointer.last_report().tier) == ([6], "shared")
    world.barrier("drained")
    assert_same(meshckpt.open(path / "step_00000006")["w"][:], pattern(SHAPE) + 6)
    assert [file for file in options["local"]["dir"].rglob("*") if file.is_file()] == []


def test_objects_get_back_from_a_local_step_what_each_rank_had(world, path, options):
    def make_state(step, mesh):
        cursor = Cursor(range(100))
        cursor.position = step + mesh.rank
        late = {"moments": pattern((step, 3))} if step else {}
        return {"input": meshckpt.PerRank(cursor), "grows": Holder(late)}, None

    train_and_die(path, world, options, 4, make_state)
    state, _ = make_state(0, world)
    with meshckpt.Checkpointer(path, mesh=world, read_only=True, local=options["local"]) as checkpointer:
        assert checkpointer.restore(state, step=2)[0] == 2
    assert state["input"].value.position == 2 + world.rank
    assert_same(state["grows"].state, {"moments": pattern((2, 3))})


@pytest.mark.usefixtures("process_group")
def test_a_new_optimizer_gets_its_slots_from_a_local_step(world, path, options):
    from torch_checks import assert_same_tensors, snapshot
    from transformer import ShardedJob

    job = ShardedJob(seed=0, data=2, tensor=2)
    job.step()
    train_and_die(path, world, options, 2, lambda step, mesh: (job.state, None))
    fresh = ShardedJob(seed=1, data=4, tensor=1)
    with meshckpt.Checkpointer(path, mesh=world, **options) as checkpointer:
        assert checkpointer.restore(fresh.state, may_be_missing=["input"])[0] == 2
        assert checkpointer.last_restore_report().tier == "local"
    expected = snapshot(job.state["model"], job.state["optim"])
    assert_same_tensors(snapshot(fresh.state["model"], fresh.state["optim"]), expected)


def test_the_stall_of_a_local_save_covers_making_the_state(world, path, options):
    def slow_state():
        time.sleep(0.2)
        return {"w": np.ones(4)}

    with meshckpt.Checkpointer(path, mesh=world, **options) as checkpointer:
        checkpointer.save(1, lambda: pytest.fail("no policy saves this step"))
        checkpointer.save(2, slow_state)
        checkpointer.wait()
        assert checkpointer.last_local_report().stall_seconds >= 0.2


def test_a_missing_folder_is_a_warning_and_shared_saves_go_on(world, path, options, caplog):
    options["local"]["dir"] /= "missing"
    with caplog.at_level(logging.WARNING), meshckpt.Checkpointer(path, mesh=world, **options) as checkpointer:
        assert [checkpointer.save(step, state_at(step, world)[0]) for step in (98, 100)] == [False, True]
        checkpointer.wait()
        assert (checkpointer.steps(), checkpointer.local_steps()) == ([100], [])
    assert world.rank != 0 or "missing" in caplog.text


@pytest.mark.parametrize(
    ("local", "phrase"),
    [
        ("/dev/shm", "it is a dict"),
        ({"copies": 2}, "with a dir"),
        ({"dir": ".", "every": 2}, "there is no option 'every'"),
        ({"dir": ".", "copies": 0}, "copies must be at least 1"),
    ],
)
def test_a_bad_option_on_one_rank_is_an_error_on_all(world, path, local, phrase):
    with fails("invalid_argument", phrase, on=world):
        meshckpt.Checkpointer(path, mesh=world, local=local if world.rank == 2 else {"dir": "."})
