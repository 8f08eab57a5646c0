import numpy as np
import pytest

import meshckpt
from checks import assert_same, fails, pattern
from meshckpt import Slice, StackedTable, TableStacking, adapters

A, B = pattern((4, 6)), -pattern((4, 6))


class Difference(meshckpt.ReshardCallback):
    def update_restore_inputs(self, key, slice):
        return [meshckpt.RestoreInput("l0", slice), ("l1", str(slice))]

    def reshard(self, values, slice):
        return values[0] - values[1]


class Only(meshckpt.CheckpointAdapter):
    def __init__(self, name, callback):
        self.callbacks = {name: callback}

    def get_reshard_callback(self, name):
        return self.callbacks.get(name)


@pytest.fixture
def saved(tmp_path):
    meshckpt.save(tmp_path / "c", {"l0": A, "l1": B}, attributes={"scale": "3"})
    return tmp_path / "c"


@pytest.mark.parametrize(
    ("adapter", "expected"),
    [
        (adapters.rename("l#", "m#"), {"m0": A, "m1": B}),
        (adapters.copy("l0", "tied"), {"l0": A, "l1": B, "tied": A}),
        (adapters.drop("l1"), {"l0": A}),
        (adapters.resize("l0"), {"l0": np.pad(A, [(0, 2), (0, 0)])[:, :5], "l1": B}),
        (adapters.resize("l0", 1, 2), {"l0": A[:, :2], "l1": B}),
        (adapters.concatenate(["l0", "l1"], "both", 1), {"both": np.hstack([A, B])}),
        (adapters.split("l0", ["x", "y"], 0, [1, 3]), {"x": A[:1], "y": A[1:], "l1": B}),
        (adapters.stack("l#", "all"), {"all": np.stack([A, B])}),
        (adapters.chain([adapters.drop("l1"), adapters.unstack("l0", "r#")]), {f"r{i}": A[i] for i in range(4)}),
        (adapters.transpose("*"), {"l0": A.T, "l1": B.T}),
        (Only("change", Difference()), {"change": A - B}),
    ],
)
def test_each_adapter_gives_what_numpy_does(saved, adapter, expected):
    state = {name: np.full(it.shape, 99, "f4") for name, it in expected.items()}
    meshckpt.restore(saved, state, adapters=[adapter])
    assert_same(state, expected)


def test_an_adapter_can_be_made_from_the_checkpoint(saved):
    class Scaled(meshckpt.ReshardCallback):
        def __init__(self, factor):
            self.factor = factor

        def object_name(self):
            return "scaled"

        def reshard(self, values, slice):
            assert slice == Slice.parse("4 6 -:-")
            return values[0] * self.factor

    class FromAttributes(Only):
        def is_applicable(self, checkpoint):
            return "scale" in checkpoint.metadata.attributes

        def create_from_checkpoint(self, checkpoint):
            return Only("l0", Scaled(int(checkpoint.metadata.attributes["scale"])))

    state = {"scaled": np.zeros_like(A), "l1": np.zeros_like(B)}
    report = meshckpt.restore(saved, state, adapters=[FromAttributes("", None)])
    assert_same(state, {"scaled": 3 * A, "l1": B})
    assert (report.adapted, report.restored) == (["scaled"], ["l1"])


def test_what_a_callback_raises_is_the_cause_of_the_error(saved):
    class Broken(Difference):
        def reshard(self, values, slice):
            raise ZeroDivisionError("no")

    with fails("callback", "change", "ZeroDivisionError: no") as caught:
        meshckpt.restore(saved, {"change": np.zeros_like(A)}, adapters=[Only("change", Broken())])
    assert isinstance(caught.value.__cause__, ZeroDivisionError)


def test_tables_are_stacked_and_taken_apart_by_the_stored_stacking(saved, tmp_path):
    stacking = TableStacking.pack(2, [StackedTable("l0", 4, 6), StackedTable("l1", 4, 6, rotation=1)])
    stack = np.zeros(stacking.shape, "f4")
    meshckpt.restore(saved, {"stack": stack}, adapters=[adapters.restack_tables({"stack": stacking})])
    assert_same(stack, np.vstack([A[0::2], B[1::2], A[1::2], B[0::2]]))
    meshckpt.save(tmp_path / "stacked", {"stack": stacking.annotate(stack)})
    assert TableStacking.of(meshckpt.open(tmp_path / "stacked")["stack"]) == stacking
    plain = {"l0": np.zeros_like(A), "l1": np.zeros_like(B)}
    meshckpt.restore(tmp_path / "stacked", plain, adapters=[adapters.restack_tables()])
    assert_same(plain, {"l0": A, "l1": B})
