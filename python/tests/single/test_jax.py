import dataclasses
import weakref
from collections import namedtuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P

import meshckpt
from checks import assert_same, fails, pattern

jax.config.update("jax_num_cpu_devices", 4)

Moments = namedtuple("Moments", "count mu")
Empty = namedtuple("Empty", "")


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class TrainState:
    params: dict
    optimizer: tuple
    step: int
    label: str = dataclasses.field(metadata={"static": True})


def sharding(*spec, kind=AxisType.Auto):
    return NamedSharding(jax.make_mesh((2, 2), ("x", "y"), axis_types=(kind, kind)), P(*spec))


def abstract(array, placed):
    return jax.ShapeDtypeStruct(array.shape, array.dtype, sharding=placed)


@pytest.mark.parametrize("saved", [(), ("x", "y"), (("y", "x"),), (None, "y")])
@pytest.mark.parametrize("dtype", [jnp.float32, jnp.bfloat16, jnp.float8_e4m3fn])
def test_any_sharding_restores_to_any_other(tmp_path, saved, dtype):
    whole = pattern((8, 12), dtype)
    meshckpt.jax.save({"w": jax.device_put(whole, sharding(*saved))}, tmp_path / "c")
    single = jax.sharding.SingleDeviceSharding(jax.devices()[3])
    for target in (sharding("y"), sharding(None, ("x", "y"), kind=AxisType.Explicit), sharding(), single):
        restored = meshckpt.jax.restore(tmp_path / "c", {"w": abstract(whole, target)})["w"]
        assert restored.sharding == target
        assert_same(np.asarray(restored), whole)


def test_numbers_that_became_arrays_under_jit_restore_and_so_does_the_reverse(tmp_path):
    def initial():
        return {"train": TrainState({"w": jnp.ones(2)}, (), 0, "a"), "schedule": Moments(0, {"lr": 0.5})}

    meshckpt.jax.save(jax.jit(lambda tree: jax.tree.map(lambda it: it + 1, tree))(initial()), tmp_path / "traced")
    restored = meshckpt.jax.restore(tmp_path / "traced", initial())
    assert_same((restored["train"].step, restored["schedule"]), (1, Moments(1, {"lr": 1.5})))

    meshckpt.jax.save(initial(), tmp_path / "plain")
    restored = meshckpt.jax.restore(tmp_path / "plain", jax.eval_shape(initial))
    assert_same((restored["train"].step, restored["schedule"]), (0, Moments(0, {"lr": 0.5})))


def test_a_number_keeps_the_dtype_of_a_strongly_typed_scalar(tmp_path):
    meshckpt.jax.save({"mean": jnp.float32(0.1), "seen": jnp.uint32(3 * 10**9)}, tmp_path / "c")
    restored = meshckpt.jax.restore(tmp_path / "c", {"mean": 0.0, "seen": 0})
    assert_same(restored, {"mean": np.float32(0.1), "seen": np.uint32(3 * 10**9)})


@pytest.mark.parametrize("stored", [Empty(), None, {"count": 1}, Moments(1, "text")])
def test_scalar_arrays_take_only_numbers_in_their_own_structure(tmp_path, stored):
    meshckpt.jax.save({"w": jnp.ones(2), "schedule": stored}, tmp_path / "c")
    with fails("mismatch", "schedule/count"):
        meshckpt.jax.restore(tmp_path / "c", {"w": jnp.ones(2), "schedule": Moments(jnp.int32(0), jnp.float32(0))})


@jax.tree_util.register_dataclass
@dataclasses.dataclass
class VariableDouble:
    """A test double for Flax's variables, which are shared by reference, and its Rngs, which answer to any name."""

    value: jax.Array

    def __getattr__(self, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return lambda: pytest.fail(f"{name} was called")


def test_tied_pytree_nodes_stay_tied_unless_they_were_saved_apart(tmp_path):
    def tied(fill):
        return dict.fromkeys("ab", VariableDouble(jnp.full(2, fill)))

    meshckpt.jax.save(tied(1.0), tmp_path / "tied")
    restored = meshckpt.jax.restore(tmp_path / "tied", tied(0.0))
    assert restored["a"] is restored["b"]
    assert restored["a"].value[0] == 1
    meshckpt.jax.save({"a": tied(1.0)["a"], "b": tied(2.0)["b"]}, tmp_path / "apart")
    assert [it.value[0] for it in meshckpt.jax.restore(tmp_path / "apart", tied(0.0)).values()] == [1, 2]


def test_an_array_is_weakly_typed_if_it_was_when_saved(tmp_path):
    saved = {"weak": jnp.asarray(1e-3), "strong": jnp.float32(2), "count": jnp.asarray(3)}
    for kind in (AxisType.Auto, AxisType.Explicit):
        saved[kind.name] = jax.device_put(jnp.full((4, 2), 1.5), sharding("x", kind=kind))
    meshckpt.jax.save(saved, tmp_path / "c")
    restored = meshckpt.jax.restore(tmp_path / "c", {**saved, "weak": jnp.float32(0), "strong": jnp.asarray(0.0)})
    for name, array in saved.items():
        assert (restored[name].weak_type, restored[name].sharding) == (name != "strong", array.sharding)
        assert_same(np.asarray(restored[name]), np.asarray(array))


def test_a_pytree_comes_back_new_and_the_target_stays(tmp_path):
    def state(fill):
        weights = jax.device_put(jnp.full((4, 2), fill, "f4"), sharding("x"))
        return TrainState(
            {"w": weights, "none": None, "zero": jnp.zeros((0, 3))},
            (Moments(jnp.int32(fill), weights), Empty()),
            fill,
            "a",
        )

    meshckpt.jax.save(state(3), tmp_path / "c")
    assert sorted(meshckpt.open(tmp_path / "c").tensors) == [
        "optimizer/0/count",
        "optimizer/0/mu",
        "params/w",
        "params/zero",
    ]
    target = state(0)
    restored = meshckpt.jax.restore(tmp_path / "c", target)
    assert jax.tree.all(jax.tree.map(np.array_equal, restored, state(3)))
    assert jax.tree.all(jax.tree.map(np.array_equal, target, state(0)))
    # The count was on no device in particular, and must still combine with sharded arrays.
    assert jax.jit(lambda it: (it.params["w"] * it.optimizer[0].count).sum())(restored) == 72


@pytest.mark.parametrize("generator", ["threefry2x32", "rbg"])
def test_typed_keys_give_the_same_numbers(tmp_path, generator):
    key = jax.random.key(7, impl=generator)
    keys = jax.device_put(jax.random.split(key, 4), sharding("x"))
    meshckpt.jax.save({"key": key, "keys": keys, "own": meshckpt.PerRank(key)}, tmp_path / "c")
    target = {"key": jax.eval_shape(lambda: key), "keys": abstract(keys, sharding("y")), "own": meshckpt.PerRank(None)}
    restored = meshckpt.jax.restore(tmp_path / "c", target)
    assert jax.random.uniform(restored["key"]) == jax.random.uniform(restored["own"].value) == jax.random.uniform(key)
    assert restored["keys"].sharding.is_equivalent_to(sharding("y"), 1)
    assert np.array_equal(jax.random.key_data(restored["keys"]), jax.random.key_data(keys))
    with fails("mismatch", "key", generator):
        meshckpt.jax.restore(tmp_path / "c", {**target, "key": jax.random.key(0, impl="unsafe_rbg")})


def test_shapes_from_eval_shape_restore_under_the_mesh_in_use(tmp_path):
    placed = sharding("x", kind=AxisType.Explicit)
    meshckpt.jax.save(jnp.ones((4, 2)), tmp_path / "c")
    with jax.set_mesh(placed.mesh):
        restored = meshckpt.jax.restore(tmp_path / "c", jax.eval_shape(lambda: jnp.zeros((4, 2), out_sharding=P("x"))))
    assert restored.sharding.is_equivalent_to(placed, 2)
    assert np.asarray(restored).all()


def test_what_would_lose_data_is_refused(tmp_path):
    meshckpt.jax.save({"w": pattern(3, "f8")}, tmp_path / "c")
    with fails("invalid_argument", "w", "jax_enable_x64"):
        meshckpt.jax.restore(tmp_path / "c", {"w": jax.ShapeDtypeStruct((3,), np.float64)})
    with fails("invalid_argument", "w", "abstract"):
        meshckpt.jax.save({"w": jax.ShapeDtypeStruct((3,), np.float32)}, tmp_path / "d")


def test_elements_that_an_adapter_keeps_come_from_the_target(tmp_path):
    meshckpt.jax.save({"w": jnp.ones(2)}, tmp_path / "c")
    target = {"w": jax.device_put(jnp.full(4, 5.0), sharding("x")), "new": jnp.zeros(1)}
    grow = meshckpt.adapters.resize("w", padding="keep")
    restored = meshckpt.jax.restore(tmp_path / "c", target, adapters=[grow], may_be_missing=["new"])
    assert restored["w"].tolist() == [1, 1, 5, 5]
    assert restored["new"] is target["new"]


@pytest.mark.parametrize("borrow", [False, True])
def test_buffers_that_are_donated_every_step_are_saved_right(tmp_path, borrow):
    step_once = jax.jit(lambda it: it + 1, donate_argnums=0)
    weights = jax.device_put(jnp.zeros((1024, 1024)), sharding("x"))
    with meshckpt.Checkpointer(tmp_path, borrow=borrow, keep_last_n=3) as checkpointer:
        for step in (1, 2, 3):
            weights = step_once(weights)
            checkpointer.save(step, {"w": weights})
        checkpointer.wait_until_staged()
        addresses = [shard.data.unsafe_buffer_pointer() for shard in weights.addressable_shards]
        weights = step_once(weights)
        assert [shard.data.unsafe_buffer_pointer() for shard in weights.addressable_shards] == addresses
        for step in (1, 2, 3):
            _, tree = checkpointer.restore({"w": abstract(weights, sharding())}, step=step)
            for shard in step_once(tree["w"]).addressable_shards:
                assert (np.asarray(shard.data) == step + 1).all()


@pytest.mark.parametrize("stored", ["embed", "head"])
def test_a_tied_node_restores_from_a_checkpoint_that_has_it_once(tmp_path, stored):
    meshckpt.jax.save({stored: VariableDouble(jnp.arange(3.0))}, tmp_path / "c")
    tree = meshckpt.jax.restore(tmp_path / "c", dict.fromkeys(("embed", "head"), VariableDouble(jnp.zeros(3))))
    assert tree["embed"] is tree["head"]
    assert tree["head"].value.tolist() == [0, 1, 2]


@pytest.mark.usefixtures("no_garbage_collection")
def test_a_restore_lets_go_of_the_targets_arrays(tmp_path):
    meshckpt.jax.save({"w": VariableDouble(jnp.ones(3))}, tmp_path / "c")
    array = jnp.zeros(3)
    alive = weakref.ref(array)
    meshckpt.jax.restore(tmp_path / "c", {"w": VariableDouble(array)})
    del array
    assert alive() is None
