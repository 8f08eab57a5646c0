import signal

import numpy as np
import pytest

import meshckpt
from checks import Cursor, assert_same, fails, flip_byte_of, pattern
from meshckpt import Box, Checkpointer, Feed, Mesh, PerRank, Tensor

SHAPE = (10, 7)
WHOLE = pattern(SHAPE)


@pytest.fixture(scope="module")
def mesh(world):
    return Mesh({"data": -1, "model": 2}, deadline=300)


@pytest.fixture(scope="module")
def first_three(first):
    return first[3]


def test_the_mesh_is_row_major(mesh):
    assert (mesh.axes, mesh.coordinates(), mesh.coordinate("model")) == (
        {"data": 2, "model": 2},
        divmod(mesh.rank, 2),
        mesh.rank % 2,
    )
    assert [mesh.local_box([10], "model+data", rank).start for rank in range(4)] == [(0,), (5,), (3,), (8,)]
    assert mesh.replica_groups("-, model") == [[0, 1], [2, 3]]
    with fails("invalid_argument", on=mesh):
        Mesh({"data": 3})


@pytest.mark.parametrize("writer", ["collective", "direct"])
def test_shards_restore_as_other_shards_pieces_and_flat_ranges(mesh, path, writer):
    mine = WHOLE[mesh.local_box(SHAPE, "-, model").index]
    saved = {name: Tensor.sharded(mine, SHAPE, "-, model") for name in "abc"}
    assert meshckpt.save(path, saved, mesh=mesh, writer=writer).bytes == 3 * WHOLE.nbytes

    rows = mesh.local_box(SHAPE, "model+data")
    boxes = [Box((row, 1), (1, 3)) for row in range(mesh.rank)]
    begin, end = [0, 0, 33, 34, 70][mesh.rank : mesh.rank + 2]
    shard, parts, flat = (
        np.zeros(rows.shape, "f4"),
        [np.zeros(it.shape, "f4") for it in boxes],
        np.zeros(end - begin, "f4"),
    )
    state = {
        "a": Tensor.sharded(shard, SHAPE, "model+data"),
        "b": Tensor.pieces(SHAPE, zip(boxes, parts, strict=True), dtype=np.float32),
        "c": Tensor.flat_range(flat, SHAPE, begin, end),
    }
    meshckpt.restore(path, state, mesh=mesh)
    assert_same([shard, parts, flat], [WHOLE[rows.index], [WHOLE[it.index] for it in boxes], WHOLE.ravel()[begin:end]])


def test_ranks_may_hold_different_keys_or_none(world, path):
    def state(fill):
        return {"model": {f"layer{world.rank}": fill(WHOLE) + world.rank} if world.rank else {}}

    meshckpt.save(path, state(np.copy))
    assert_same(meshckpt.restore(path, state(np.zeros_like)).tree, state(np.copy))


class Broken:
    def __init__(self, method):
        self.method = method

    def state_dict(self):
        if self.method == "state_dict":
            raise RuntimeError("out of luck")
        return {"x": 1}

    def load_state_dict(self, state):
        if self.method == "load_state_dict":
            raise RuntimeError("out of luck")


@pytest.mark.parametrize(
    ("bad", "code"),
    [
        (object(), "invalid_argument"),
        (Broken("state_dict"), "callback"),
        (PerRank([print]), "invalid_argument"),
        (Tensor.sharded(WHOLE, SHAPE, "ranks"), "invalid_argument"),
        (Tensor.sharded(WHOLE, SHAPE, "no_such_axis"), "invalid_argument"),
        (Feed("one", 1), "callback"),
    ],
)
def test_one_ranks_bad_entry_is_the_same_error_on_all(world, path, bad, code):
    state = {"good": WHOLE, "trainer": {"w": WHOLE, "x": bad if world.rank == 2 else 0}}
    with fails(code, "trainer/x", "on rank 2", on=world):
        meshckpt.save(path / "alone", state)
    with Checkpointer(path / "run") as checkpointer:
        with fails(code, "trainer/x", "on rank 2", on=world):
            checkpointer.save(1, state)
        assert checkpointer.save(1, {"good": WHOLE})
    assert not (path / "alone").exists()


def test_one_ranks_bad_option_or_callback_is_the_same_error_on_all(world, path):
    def only_here(value, otherwise=None):
        return value if world.rank == 1 else otherwise

    with fails("invalid_argument", "writer", "on rank 1", on=world):
        meshckpt.save(path, {}, writer=only_here("fast"))
    with fails("callback", "ZeroDivisionError", "on rank 1", on=world):
        meshckpt.save(path, {"w": WHOLE}, progress=only_here(lambda *_: 1 / 0))
    meshckpt.save(path, {"w": WHOLE, "it": Broken(None)})
    target = np.zeros_like(WHOLE)
    with fails("callback", "out of luck", "on rank 1", on=world):
        meshckpt.restore(path, {"w": target, "it": Broken(only_here("state_dict"))})
    assert not target.any()
    with fails("callback", "it: RuntimeError: out of luck", "on rank 1", on=world):
        meshckpt.restore(path, {"w": target, "it": Broken(only_here("load_state_dict"))})


def test_ctrl_c_on_one_rank_stops_the_save_on_all(world, path):
    progress = (lambda *_: signal.raise_signal(signal.SIGINT)) if world.rank == 3 else None
    with pytest.raises(KeyboardInterrupt) if progress else fails("callback", "KeyboardInterrupt", "on rank 3"):
        meshckpt.save(path, {"w": WHOLE}, progress=progress)
    assert not path.exists()


def test_per_rank_state_on_another_number_of_ranks(world, first_three, path):
    meshckpt.save(path, {"seen": PerRank(pattern(world.rank))})
    assert_same(meshckpt.restore(path, {"seen": PerRank(None)}).tree["seen"].value, pattern(world.rank))
    if first_three:
        seen = PerRank("fresh")
        with fails("mismatch", "seen", on=first_three):
            meshckpt.restore(path, {"seen": seen}, mesh=first_three)
        meshckpt.restore(path, {"seen": seen}, mesh=first_three, per_rank="skip")
        assert (seen.value, seen.by_rank) == ("fresh", None)
        meshckpt.restore(path, {"seen": seen}, mesh=first_three, per_rank="read_all")
        assert_same(seen.by_rank, {rank: pattern(rank) for rank in range(4)})


def test_feeds_survive_a_job_that_shrinks_and_grows(world, first_three, path):
    def run(mesh, ids, items):
        feeds = [Feed(it, Cursor(range(10 * it, 10 * it + 10))) for it in ids]
        with Checkpointer(path, mesh=mesh) as checkpointer:
            step, _ = checkpointer.restore({"input": feeds})
            taken = [next(feed.value) for feed in feeds for _ in range(items)]
            checkpointer.save((step or 0) + 1, {"input": feeds})
        return taken

    run(world, [world.rank], 2)
    if first_three:
        run(first_three, [world.rank, 3] if world.rank < 2 else [2], 3)
    world.barrier("shrunk")
    assert run(world, [world.rank], 1) == [10 * world.rank + 5]


def test_a_rank_may_lack_a_metric_and_a_bad_one_fails_all(mesh, path):
    last = mesh.rank == 3
    with Checkpointer(path, mesh=mesh, save_policy=meshckpt.every_n_steps(2)) as checkpointer:
        checkpointer.save(2, {"w": WHOLE}, metrics={"loss": 1.5 if last else None})
        with pytest.warns(RuntimeWarning, match="metric loss"):
            assert not checkpointer.save(3, {"w": WHOLE}, metrics={"loss": "high"})
        with fails("invalid_argument", "metric loss", "rank 3", on=mesh):
            checkpointer.save(4, {"w": WHOLE}, metrics={"loss": "high" if last else 1})
        with fails("invalid_argument", "attribute run", "rank 3", on=mesh):
            checkpointer.save(4, {"w": WHOLE}, attributes={"run": 7 if last else "7"})
    assert meshckpt.open(path / "step_00000002").metadata.metrics == {"loss": 1.5}


def test_ranks_share_a_verification_and_all_learn_of_the_damage(mesh, path):
    meshckpt.save(path, {"w": WHOLE}, mesh=mesh)
    assert meshckpt.verify(path, mesh=mesh)
    mesh.together("damage it", lambda: mesh.rank == 0 and flip_byte_of(path, WHOLE.tobytes()))
    assert [it.name for it in meshckpt.verify(path, mesh=mesh).damaged] == ["w"]
