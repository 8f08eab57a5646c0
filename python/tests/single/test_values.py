import math
import random
import struct
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple

import numpy as np
import pytest

import meshckpt
from checks import Cursor, assert_same, fails, pattern
from meshckpt import Feed, PerRank

Point = namedtuple("Point", "x y")
NAN_WITH_PAYLOAD = struct.unpack("d", struct.pack("Q", 0x7FF8_0000_0000_1234))[0]

VALUES = {
    "scalars": [None, True, False, 0, -(2**63), 2**127 + 1, -(10**5000), "", "é\0\udcff", b"\0\xff", 1 - 2j],
    "floats": [-0.0, math.inf, NAN_WITH_PAYLOAD, 5e-324],
    "empty": [[], (), {}, set(), OrderedDict(), Counter(), deque()],
    "keys": {2: "int", "2": "str", "val/loss": 0.5, "": None},
    "odd keys": {(1, "a"): 0, None: 1, 0.5: 2, True: 3, b"k": 4},
    "containers": [OrderedDict(b=1, a=2), Counter({30: 1}), defaultdict(list, a=[1]), {3, 1}, frozenset("ab")],
    "deque": deque([1, 2], maxlen=5),
    "numpy scalars": [np.float32(0.1), np.float64(0.1), np.int8(-3), np.bool_(True)],
    "looks tagged": (b"meshckpt.python", "set", [1]),
}


@pytest.mark.parametrize("name", VALUES)
@pytest.mark.parametrize("wrap", [None, PerRank, lambda value: Feed(7, value)], ids=["value", "per rank", "feed"])
def test_values_take_type_and_structure_from_the_checkpoint(tmp_path, name, wrap):
    meshckpt.save(tmp_path / "c", {"v": wrap(VALUES[name]) if wrap else VALUES[name]})
    state = {"v": wrap(None) if wrap else None}
    meshckpt.restore(tmp_path / "c", state)
    assert_same(state["v"].value if wrap else state["v"], VALUES[name])


def test_containers_around_arrays_keep_their_types_and_keys(tmp_path):
    def tree(fill):
        inner = OrderedDict([(3, fill((2,))), (("a", "b"), fill((1,))), ("empty", {}), ("none", ())])
        return {"list": [fill((3,)), []], "point": Point(fill((2, 2)), fill(()).item()), "inner": inner}

    meshckpt.save(tmp_path / "c", tree(lambda shape: pattern(shape) + np.ones(shape, "f4")))
    state = tree(lambda shape: np.zeros(shape, "f4"))
    assert meshckpt.restore(tmp_path / "c", state).tree is state
    assert_same(state, tree(lambda shape: pattern(shape) + np.ones(shape, "f4")))
    assert sorted(meshckpt.open(tmp_path / "c").tensors) == ["inner/3", "inner/a/b", "list/0", "point/x"]


def test_dicts_and_lists_are_restored_in_place_but_a_shared_one_only_once(tmp_path):
    meshckpt.save(tmp_path / "c", {"trainer": {"step": 5, "losses": [1.0]}, "a": [1], "b": [2]})
    trainer, shared = {"step": 0, "stale": 1}, []
    state = {"trainer": trainer, "a": shared, "b": shared}
    meshckpt.restore(tmp_path / "c", state)
    assert trainer == {"step": 5, "losses": [1.0]}
    assert (state["a"], state["b"]) == ([1], [2])


def test_values_stored_beside_arrays_restore_without_them(tmp_path):
    meshckpt.save(tmp_path / "c", {"train": {"w": pattern(3), "step": 5}})
    assert meshckpt.restore(tmp_path / "c", {"train": {"step": 0}}, validation="contains_state").tree == {
        "train": {"step": 5}
    }


def test_classes_of_the_callers_own_come_from_the_state(tmp_path):
    class Settings(dict):
        pass

    meshckpt.save(tmp_path / "c", {"v": [Point(1, 2), Settings(a=1), defaultdict(lambda: 7, b=2)]})
    point, settings, table = meshckpt.restore(
        tmp_path / "c", {"v": [Point(0, 0), Settings(), defaultdict(lambda: 7)]}
    ).tree["v"]
    assert_same([point, settings], [Point(1, 2), Settings(a=1)])
    assert (table["b"], table["missing"]) == (2, 7)
    assert meshckpt.open(tmp_path / "c")["v"][0].y == 2


@pytest.mark.parametrize("wrap", [lambda it: it, PerRank], ids=["shared", "per rank"])
def test_random_generators_go_on_where_they_were(tmp_path, wrap):
    def generators(seed):
        return [random.Random(seed), np.random.default_rng(seed), np.random.RandomState(seed)]

    before, after = generators(1), generators(2)
    for generator in before:
        generator.random()
    meshckpt.save(tmp_path / "c", {"rng": wrap(before)})
    meshckpt.restore(tmp_path / "c", {"rng": wrap(after)})
    assert [it.random() for it in after] == [it.random() for it in before]


def test_per_rank_state_is_stored_whole_and_fills_what_fits(tmp_path):
    cursor = Cursor([1, 2, 3])
    next(cursor)
    meshckpt.save(
        tmp_path / "c", {"p": PerRank({"same": pattern(3), "grown": [pattern((2, 2), "int8")], "in": cursor})}
    )
    same, fresh = np.zeros(3, "f4"), Cursor([1, 2, 3])
    mine = {"same": same, "grown": [], "in": fresh}
    meshckpt.restore(tmp_path / "c", {"p": PerRank(mine)})
    assert_same(same, pattern(3))
    assert_same(mine["grown"], [pattern((2, 2), "int8")])
    assert [next(fresh), next(fresh)] == [2, 3]


def test_an_object_whose_entries_are_not_restored_is_left_alone(tmp_path):
    class Untouchable(Cursor):
        def set_state(self, state):
            raise AssertionError

    meshckpt.save(tmp_path / "c", {"step": 1})
    state = {"step": 0, "new": Untouchable([]), "own": PerRank(Untouchable([])), "lr": 0.5}
    report = meshckpt.restore(tmp_path / "c", state, may_be_missing=["new", "own", "lr"])
    assert (state["step"], state["lr"], report.kept) == (1, 0.5, ["lr", "new", "own"])


@pytest.mark.parametrize("bad", [object(), print, iter([]), np.array(["text"]), {object(): 1}])
@pytest.mark.parametrize("wrap", [lambda it: it, PerRank], ids=["shared", "per rank"])
def test_what_cannot_be_stored_is_named_by_its_path(tmp_path, bad, wrap):
    with pytest.raises(meshckpt.Error) as caught:
        meshckpt.save(tmp_path / "c", {"trainer": wrap({"hooks": [1, bad]})})
    assert caught.value.subject == "trainer/hooks/1"
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("wrap", [lambda it: it, PerRank], ids=["shared", "per rank"])
def test_a_container_that_holds_itself_is_refused(tmp_path, wrap):
    loop = {}
    loop["a"] = loop["b"] = loop
    with fails("invalid_argument", "loop/a", "contains itself"):
        meshckpt.save(tmp_path / "c", {"loop": wrap(loop)})


def test_keys_that_make_one_name_are_refused(tmp_path):
    with fails("invalid_argument", "a/b"):
        meshckpt.save(tmp_path / "c", {"a/b": pattern(2), "a": {"b": pattern(2)}})


def test_a_stored_kind_or_dtype_can_name_nothing_but_our_own():
    unpack = meshckpt._objects.unpacking.Unpacker(in_place=False).unpack
    with fails("unsupported", "newer"):
        unpack((b"meshckpt.python", "pickle", b""))
    with fails("unsupported", "object"):
        unpack((b"meshckpt.python", "array", "numpy", "", "object", (1,), bytes(8)))
