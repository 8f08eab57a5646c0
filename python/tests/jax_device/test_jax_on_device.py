import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import meshckpt
from checks import assert_same

jax.config.update("jax_num_cpu_devices", 4)


def sharded(*axes):
    """Over all devices of the process."""
    return NamedSharding(Mesh(np.array(jax.devices()), "x"), PartitionSpec(*axes))


def as_numpy(state):
    return jax.tree.map(np.array, state | {"key": jax.random.key_data(state["key"])})


def new_state(seed):
    weights = jax.random.normal(jax.random.key(seed), (256, 512))
    return {
        "weights": jax.device_put(weights, sharded(None, "x")),
        "momentum": jax.device_put(jnp.zeros((256, 512), jnp.bfloat16), sharded("x")),
        "key": jax.device_put(jax.random.key(seed + 1), sharded()),
    }


def train(state):
    key, for_batch = jax.random.split(state["key"])
    batch = jax.random.normal(for_batch, state["weights"].shape)
    gradient = jax.grad(lambda weights: jnp.tanh(weights * batch).sum())(state["weights"])
    momentum = (0.9 * state["momentum"] + gradient).astype(jnp.bfloat16)
    return {"weights": state["weights"] - 0.01 * momentum, "momentum": momentum, "key": key}


def test_the_arrays_are_on_the_device_that_was_asked_for(device):
    assert {it.platform for it in new_state(0)["weights"].devices()} == {"gpu" if device == "cuda" else "cpu"}


@pytest.mark.parametrize("borrow", [False, True])
def test_the_step_after_a_save_may_donate_its_arrays(tmp_path, borrow):
    step_once = jax.jit(lambda it: it + 1, donate_argnums=0)
    weights = jax.device_put(jnp.zeros((4096, 4096)), sharded(None, "x"))
    with meshckpt.Checkpointer(tmp_path, borrow=borrow, keep_last_n=3) as checkpointer:
        checkpointer.prepare({"w": weights})
        for step in (1, 2, 3):
            weights = step_once(weights)
            checkpointer.save(step, {"w": weights})
        weights = step_once(weights)
    for step in (1, 2, 3):
        assert (meshckpt.open(checkpointer.path(step))["w"][:] == step).all()


def test_a_resumed_run_that_donates_ends_with_the_same_bits(tmp_path):
    state = new_state(0)
    step_once = jax.jit(train, donate_argnums=0, out_shardings=jax.tree.map(lambda it: it.sharding, state))
    with meshckpt.Checkpointer(tmp_path, save_policy=meshckpt.at_steps([3]), borrow=True) as checkpointer:
        for step in range(1, 7):
            state = step_once(state)
            checkpointer.save(step, state)
        step, resumed = checkpointer.restore(new_state(5))
    assert step == 3
    for _ in range(3):
        resumed = step_once(resumed)
    assert_same(as_numpy(resumed), as_numpy(state))
