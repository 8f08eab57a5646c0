"""Checkpoints in axlearn's layout. axlearn itself does not write them here, since it pins its own JAX and TensorFlow:
the arrays go through JAX's array serialization, as in its `TensorStoreStateStorage`, and the test writes the index.
"""

import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.experimental.array_serialization import serialization

import meshckpt
from checks import assert_same, fails, pattern
from commands import run_command
from every_operation import check_every_operation


def trainer_state(step):
    model = {"bias": np.zeros(3, jnp.bfloat16), "none": np.ones((0, 2), "float32"), "weight": pattern((4, 3)) + step}
    slots = jax.tree.map(lambda it: np.full(it.shape, step, it.dtype), jax.eval_shape(optax.adamw(0.1).init, model))
    return jax.device_put({"learner": {"optimizer": slots}, "model": model, "prng_key": np.array([0, step], "uint32")})


def save(run, step, *other_leaves):
    folder = run / f"step_{step:08}"
    leaves = jax.tree.leaves_with_path(trainer_state(step))
    arrays = {jax.tree_util.keystr(path, simple=True, separator="/"): it for path, it in leaves}
    manager = serialization.GlobalAsyncCheckpointManager()
    specs = [serialization.get_tensorstore_spec(str(folder / "gda" / name)) for name in arrays]
    manager.serialize(list(arrays.values()), specs)
    manager.wait_until_finished()
    index = [(name, {"dtype": str(it.dtype), "shape": str(it.shape)}) for name, it in arrays.items()]
    (folder / "index").write_text(json.dumps([("step", step), *index, *other_leaves]))
    return folder


def test_the_newest_step_with_an_index_restores_into_a_trainers_state(tmp_path):
    save(tmp_path, 1)
    save(tmp_path, 2, ("input_iter", "<class 'tensorflow.python.data.ops.iterator_ops.OwnedIterator'>"))
    (save(tmp_path, 3) / "index").unlink()
    restored = meshckpt.jax.restore(tmp_path, trainer_state(0))
    assert_same(jax.tree.map(np.asarray, restored), jax.tree.map(np.asarray, trainer_state(2)))
    stored = meshckpt.open(tmp_path)
    assert (stored.metadata.step, list(stored.skipped)) == (2, ["input_iter"])


def test_read_tree_nests_the_names(tmp_path):
    tree = meshckpt.read_tree(save(tmp_path, 1, ("settings/rate", 0.5)))
    assert_same(tree["model"], jax.tree.map(np.asarray, trainer_state(1)["model"]))
    assert tree["settings"] == {"rate": 0.5}


@pytest.mark.parametrize("lost", ["bias/0", "bias/.zarray"])
def test_a_lost_file_is_an_error_even_if_it_held_zeros(tmp_path, lost):
    (save(tmp_path, 1) / "gda" / "model" / lost).unlink()
    with fails("corrupt", "model/bias"):
        meshckpt.read_tree(tmp_path)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("(4, 3)", "(3, 4)", "the index lists it as"),
        ("bfloat16", "float16", "the index lists it as"),
        ('"model/bias"', '"../../outside"', "not within its folder"),
        ('"dtype"', '"type"', "what its format needs"),
        ('"prng_key"', "7", "gda/7"),
        ("]]", "]", "what its format needs"),
    ],
)
def test_a_wrong_index_is_an_error(tmp_path, old, new, cause):
    step = save(tmp_path, 1)
    shutil.copytree(step / "gda" / "model" / "bias", tmp_path / "outside")
    (step / "index").write_text((step / "index").read_text().replace(old, new))
    with fails("corrupt", cause):
        meshckpt.open(step)


def test_every_operation_takes_it(tmp_path):
    check_every_operation(save(tmp_path / "run", 1), "model/weight", pattern((4, 3)) + 1, tmp_path)
    save(tmp_path / "run", 2)
    run_command("import", tmp_path / "run", tmp_path / "new")
    with meshckpt.Checkpointer(tmp_path / "new", read_only=True) as checkpointer:
        assert list(checkpointer.steps()) == [1, 2]


def test_a_checkpointer_does_not_take_its_steps_for_its_own(tmp_path):
    step = save(tmp_path, 1)
    with meshckpt.Checkpointer(tmp_path) as checkpointer, fails("corrupt", "an axlearn checkpoint", "start_from"):
        checkpointer.restore(trainer_state(0))
    assert (step / "index").exists()
