"""Checkpoints that TensorFlow and DTensor write."""

import os
import random
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
from tensorflow.experimental import dtensor

import meshckpt
import tensorflow as tf
from checks import assert_same, fails, pattern
from commands import run_command
from every_operation import check_every_operation
from meshckpt._formats import tensorflow as reader

tf.config.set_logical_device_configuration(
    tf.config.list_physical_devices("CPU")[0], [tf.config.LogicalDeviceConfiguration()] * 4
)
v1 = tf.compat.v1


def save_slices(prefix, array, slices):
    """Of the tensor "w", each as `start,length:start,length`."""
    specs = [f"{' '.join(map(str, array.shape))} {it}" for it in slices]
    parts = [array[meshckpt.Slice.parse(it).box.index] for it in specs]
    tf.raw_ops.SaveV2(prefix=str(prefix), tensor_names=["w"] * len(parts), shape_and_slices=specs, tensors=parts)
    return prefix


@pytest.fixture
def run(tmp_path):
    weight = tf.Variable(pattern((4, 3)))
    manager = tf.train.CheckpointManager(tf.train.Checkpoint(model={"w": weight}), tmp_path / "run", max_to_keep=None)
    for step in (9, 10):
        weight.assign(pattern((4, 3)) + step)
        manager.save(step)
    return tmp_path / "run"


def test_an_objects_variables_are_named_by_their_attributes(tmp_path):
    model = tf.Module()
    model.layers = [tf.Variable(pattern((2, 3))), {"a.S/b": tf.Variable(7)}]
    model.title, model.words = tf.Variable("é"), tf.Variable(["a", "b"])
    iterator = iter(tf.data.Dataset.range(3))
    prefix = tf.train.Checkpoint(model=model, input=iterator).write(str(tmp_path / "c"))
    layers = {"0": pattern((2, 3)), "1": {"a.S": {"b": np.array(7, "int32")}}}
    expected = {"model": {"layers": layers, "title": "é".encode(), "words": [b"a", b"b"]}}
    assert_same(meshckpt.read_tree(prefix), expected)
    assert list(meshckpt.open(prefix).skipped) == ["_CHECKPOINTABLE_OBJECT_GRAPH", "input/.ATTRIBUTES/ITERATOR_STATE"]


def test_dtypes_keep_their_bits(tmp_path):
    dtypes = ["bfloat16", "bool", "complex64", "float16", "float64", "float8_e4m3fn", "float8_e5m2", "int4", "uint64"]
    tree = {name: pattern((3, 2), getattr(ml_dtypes, name, name)) for name in dtypes} | {"void": np.ones((0, 2))}
    names, tensors = list(tree), list(tree.values())
    tf.raw_ops.SaveV2(
        prefix=str(tmp_path / "c"), tensor_names=names, shape_and_slices=[""] * len(tree), tensors=tensors
    )
    assert_same(meshckpt.read_tree(tmp_path / "c"), tree)


def test_a_savers_partitioned_variables_and_slots_keep_their_names(tmp_path):
    array = pattern((200, 3))
    with tf.Graph().as_default(), v1.Session() as session:
        start, parts = v1.constant_initializer(1), v1.fixed_size_partitioner(3)
        table = v1.get_variable("net/table", array.shape, initializer=start, partitioner=parts)
        bias = v1.get_variable("net/b..S", initializer=pattern((3,)))
        v1.train.MomentumOptimizer(0.1, 0.9).minimize(tf.reduce_sum(bias), var_list=[bias])
        session.run(v1.global_variables_initializer())
        session.run([it.assign(rows) for it, rows in zip(table, np.array_split(array, 3), strict=True)])
        v1.train.Saver(sharded=True).save(session, str(tmp_path / "model.ckpt"), global_step=5)
        stored = meshckpt.open(tmp_path)
        assert_same(stored["net/table"][...], array)
    assert (stored.metadata.step, list(stored)) == (5, ["net/b..S", "net/b..S/Momentum", "net/table"])
    state = {"net": {"b..S": np.zeros(3, "f4"), "b..S/Momentum": np.ones(3, "f4"), "table": np.zeros_like(array)}}
    meshckpt.restore(tmp_path, state)
    assert_same(state["net"], {"b..S": pattern((3,)), "b..S/Momentum": np.zeros(3, "f4"), "table": array})
    assert_same(meshckpt.read_tree(tmp_path), state)


def test_slices_need_not_form_a_grid(tmp_path):
    array = pattern((9000, 4), "float16")
    prefix = save_slices(tmp_path / "c", array, ["0,70:-", "70,8930:0,1", "70,8200:1,3", "8270,730:1,3"])
    assert_same(meshckpt.read_tree(prefix), {"w": array})


def test_a_checkpoint_whose_shards_have_a_size_limit(tmp_path):
    array = pattern((50, 30))
    policy = tf.train.experimental.MaxShardSizePolicy(max_shard_size=1000)
    options = tf.train.CheckpointOptions(experimental_sharding_callback=policy)
    prefix = tf.train.Checkpoint(w=tf.Variable(array)).write(str(tmp_path / "c"), options)
    assert len(list(tmp_path.glob("c.data-*"))) > 3
    assert_same(meshckpt.read_tree(prefix), {"w": array})


def test_dtensors_shards_are_one_tensor(tmp_path):
    array = pattern((4, 6))
    mesh = dtensor.create_mesh([("x", 2), ("y", 2)], device_type="CPU")
    whole = dtensor.copy_to_mesh(array, dtensor.Layout.replicated(mesh, 2))
    sharded = dtensor.relayout(whole, dtensor.Layout(["x", "y"], mesh))
    dtensor.name_based_save(mesh, str(tmp_path / "named"), {"w": sharded})
    tf.train.Checkpoint(w=dtensor.DVariable(sharded)).write(str(tmp_path / "object"))
    for prefix in ("named", "object"):
        assert_same(meshckpt.read_tree(tmp_path / prefix), {"w": array})


def test_a_saved_model_stands_for_its_variables(tmp_path):
    model = tf.Module()
    model.kernel = tf.Variable(pattern((2, 2)))
    tf.saved_model.save(model, str(tmp_path))
    assert_same(meshckpt.read_tree(tmp_path), {"kernel": pattern((2, 2))})


def test_a_managers_folder_stands_for_its_newest_step(run):
    for path, step in [(run, 10), (run / "ckpt-9", 9), (run / "ckpt-9.index", 9)]:
        stored = meshckpt.open(path)
        assert stored.metadata.step == step
        assert_same(stored["model/w"][...], pattern((4, 3)) + step)


def test_a_folders_name_is_no_pattern(tmp_path):
    (tmp_path / "plain").mkdir()
    save_slices(tmp_path / "plain" / "c", pattern((2,)), ["-"])
    assert_same(meshckpt.read_tree((tmp_path / "plain").rename(tmp_path / "lr=[1]*") / "c"), {"w": pattern((2,))})


def test_a_slice_is_read_once_and_only_if_it_is_needed(tmp_path, monkeypatch):
    array = pattern((4096, 2048))
    prefix = save_slices(tmp_path / "c", array, ["0,3000:-", "3000,1096:-"])
    keys, get = [], reader._Reader.get
    monkeypatch.setattr(reader._Reader, "get", lambda self, key: keys.append(key) or get(self, key))
    state = {"w": np.zeros_like(array)}
    meshckpt.restore(prefix, state)
    assert_same(state["w"], array)
    assert len(keys) == 2
    assert_same(meshckpt.open(prefix)["w"][3500:3600], array[3500:3600])
    assert keys[2:] == keys[1:2]


@pytest.mark.parametrize(("slices", "cause"), [(["0,2"], "hold 2 of its 4"), (["0,2", "1,2"], "no slice of w")])
def test_a_missing_slice_is_an_error(tmp_path, slices, cause):
    with fails("corrupt", cause):
        meshckpt.read_tree(save_slices(tmp_path / "c", pattern((4,)), slices))


def test_damaged_data_is_an_error(tmp_path):
    prefix = save_slices(tmp_path / "c", pattern((400,)), ["0,200", "200,200"])
    file = tmp_path / "c.data-00000-of-00001"
    data = file.read_bytes()
    for changed, cause in [(data[:-1] + b"\x01", "Checksum does not match"), (data[:-1], "it ends before w does")]:
        file.write_bytes(changed)
        with fails("corrupt", cause):
            meshckpt.read_tree(prefix)
    file.unlink()
    with fails("corrupt", "missing"):
        meshckpt.open(prefix)


def test_a_damaged_index_gives_an_error_or_the_right_tensor(tmp_path):
    array = pattern((4, 2))
    prefix = save_slices(tmp_path / "c", array, ["0,1:-", "1,3:-"])
    index, chance, codes = (tmp_path / "c.index").read_bytes(), random.Random(0), set()
    for position in range(len(index) - 8):
        for byte in (0, 0xFF, index[position] ^ 1, chance.randrange(256)):
            (tmp_path / "c.index").write_bytes(index[:position] + bytes([byte]) + index[position + 1 :])
            try:
                assert_same(meshckpt.read_tree(prefix), {"w": array})
            except meshckpt.Error as error:
                codes.add(error.code)
    assert codes == {"corrupt"}


def test_damage_in_a_later_block_of_the_index_loses_no_tensor_silently(tmp_path):
    names = [f"{number:04}" + "x" * 500 for number in range(1500)]
    specs, tensors = [""] * len(names), [np.ones(1)] * len(names)
    tf.raw_ops.SaveV2(prefix=str(tmp_path / "c"), tensor_names=names, shape_and_slices=specs, tensors=tensors)
    assert list(meshckpt.open(tmp_path / "c")) == names
    index = bytearray((tmp_path / "c.index").read_bytes())
    index[index.index(b"x" * 400, len(index) // 2)] ^= 1
    (tmp_path / "c.index").write_bytes(index)
    with fails("corrupt"):
        meshckpt.open(tmp_path / "c")


def test_three_ranks_each_get_their_columns(tmp_path):
    save_slices(tmp_path / "c", pattern((4, 6)), ["0,2:-", "2,2:-"])
    program = """
import numpy as np, meshckpt
mesh = meshckpt.Mesh({"columns": 3})
mine = np.zeros((4, 2), "float32")
meshckpt.restore("c", {"w": meshckpt.Tensor.sharded(mine, (4, 6), "-, columns")}, mesh=mesh)
np.save(f"{mesh.rank}.npy", mine)
"""
    job = ["mpiexec", "--timeout", "240", "-n", "3", sys.executable, "-c", program]
    subprocess.run(job, cwd=tmp_path, env=os.environ, check=True)  # without what this process's own MPI has set
    assert_same(np.hstack([np.load(tmp_path / f"{rank}.npy") for rank in range(3)]), pattern((4, 6)))


def test_every_operation_takes_it(run, tmp_path):
    check_every_operation(run / "ckpt-9", "model/w", pattern((4, 3)) + 9, tmp_path)
    run_command("import", run, tmp_path / "new")
    with meshckpt.Checkpointer(tmp_path / "new", read_only=True) as checkpointer:
        assert list(checkpointer.steps()) == [9, 10]
