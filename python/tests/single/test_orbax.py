"""Checkpoints that Orbax writes."""

import json
import shutil
import subprocess
import sys

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
import tensorstore
from orbax.checkpoint import v1

import meshckpt
from checks import assert_same, fails, pattern
from commands import run_command
from every_operation import check_every_operation
from meshckpt._formats import decoded_chunks, zarr_arrays

every_layout = pytest.mark.parametrize(("ocdbt", "zarr3"), [(False, False), (False, True), (True, False), (True, True)])


def save(path, tree, ocdbt=True, zarr3=False, chunk_bytes=None):
    arguments = jax.tree.map(lambda _: ocp.SaveArgs(chunk_byte_size=chunk_bytes), tree) if chunk_bytes else None
    handler = ocp.PyTreeCheckpointHandler(use_ocdbt=ocdbt, use_zarr3=zarr3)
    ocp.Checkpointer(handler).save(path, args=ocp.args.PyTreeSave(tree, save_args=arguments))
    return path


def edit_json(file, **fields):
    file.write_text(json.dumps(json.loads(file.read_text()) | fields))


def rewrite_array(checkpoint, name, array, ocdbt=False, zarr3=False, chunk=None):
    """With TensorStore's own defaults, under which zarr 3 leaves out the chunks that hold only zeros."""
    keys = {"driver": "file", "path": f"{checkpoint}/"}
    keys = {"driver": "ocdbt", "base": keys} if ocdbt else keys
    spec = {"driver": "zarr3" if zarr3 else "zarr", "kvstore": keys, "path": name}
    layout = tensorstore.ChunkLayout(chunk_shape=chunk)
    options = {"dtype": array.dtype, "shape": array.shape, "chunk_layout": layout}
    tensorstore.open(spec, create=True, delete_existing=True, **options).result().write(array).result()


@pytest.fixture
def run(tmp_path):
    options = ocp.CheckpointManagerOptions(best_fn=lambda metrics: metrics["loss"])
    with ocp.CheckpointManager(tmp_path / "run", options=options) as manager:
        for step in (9, 10):
            metrics = {"loss": 1 / step, "eval": {"top1": step}, "note": "fine"}
            manager.save(step, args=ocp.args.StandardSave({"w": pattern((4, 3)) + step}), metrics=metrics)
    return tmp_path / "run"


@every_layout
def test_a_pytree_comes_back_with_its_arrays_and_plain_values(tmp_path, ocdbt, zarr3):
    tree = {
        "a/b": {"c.d": pattern((6, 8)), "text": "é"},
        "done": True,
        "empty": {"dict": {}, "list": [], "none": None},
        "layers": [pattern((2, 3, 4), "int16"), {"zeros": np.zeros((4, 4))}],
        "rate": 0.25,
        "scalar": np.array(7, "uint8"),
        "step": 3,
    }
    assert_same(meshckpt.read_tree(save(tmp_path / "c", tree, ocdbt, zarr3, chunk_bytes=32)), tree)


@pytest.mark.parametrize("zarr3", [False, True])
def test_narrow_dtypes_keep_their_bits(tmp_path, zarr3):
    dtypes = ["bfloat16", "bool", "complex64", "float16", "float8_e4m3fn", "float8_e5m2", "int4"]
    tree = {name: (pattern((3, 2)) - 3).astype(getattr(ml_dtypes, name, name)) for name in dtypes}
    assert_same(meshckpt.read_tree(save(tmp_path / "c", jax.device_put(tree), zarr3=zarr3)), tree)


def test_a_dtype_that_meshckpt_lacks_is_listed_as_skipped(tmp_path):
    stored = meshckpt.open(save(tmp_path / "c", {"two_bits": np.ones(2, ml_dtypes.int2), "w": np.ones(2)}))
    assert (list(stored), list(stored.skipped)) == (["w"], ["two_bits"])


def test_optax_state_and_typed_keys_restore_into_a_live_tree(tmp_path):
    def state(seed):
        weights = {"w": jnp.full((2, 3), seed, jnp.bfloat16)}
        optimizer = optax.chain(optax.clip(1.0), optax.adamw(optax.linear_schedule(1.0, 0.0, 9)))
        abstract = jax.eval_shape(optimizer.init, weights)
        slots = jax.tree.map(lambda it: jax.device_put(np.full(it.shape, seed, it.dtype)), abstract)
        keys = jax.random.wrap_key_data(pattern((3, 4), "uint32") + seed, impl="rbg")
        return {"weights": weights, "slots": slots, "keys": keys, "step": seed, "nothing": None}

    saved = state(1)
    restored = meshckpt.jax.restore(save(tmp_path / "c", saved), state(0))
    assert jax.tree.structure(restored) == jax.tree.structure(saved)
    assert restored["keys"].dtype == saved["keys"].dtype
    bits = [jax.tree.map(np.asarray, it | {"keys": jax.random.key_data(it["keys"])}) for it in (restored, saved)]
    assert_same(*bits)
    with fails("mismatch", "generator rbg"):
        meshckpt.jax.restore(tmp_path / "c", state(0) | {"keys": jax.random.wrap_key_data(pattern((3, 2), "uint32"))})


def test_a_managers_folder_stands_for_its_newest_finished_step(run):
    shutil.copytree(run / "9", run / "11.orbax-checkpoint-tmp")
    for path, step in [(run, 10), (run / "9", 9), (run / "9" / "default", 9), (run / ".." / "run", 10)]:
        assert_same(meshckpt.read_tree(path), {"w": pattern((4, 3)) + step})
    stored = meshckpt.open(run)
    assert (stored.metadata.step, stored.metadata.metrics) == (10, {"loss": 0.1, "eval/top1": 10})
    assert list(stored.skipped) == ["_CHECKPOINT_METADATA/metrics/note"]


def test_an_unfinished_save_is_refused(run):
    renamed = (run / "10").rename(run / "10.orbax-checkpoint-tmp")
    edit_json(run / "9" / "_CHECKPOINT_METADATA", commit_timestamp_nsecs=None)
    (run / "9" / "commit_success.txt").unlink()
    for path in [renamed, renamed / "default", run / "9", run / "9" / "default"]:
        with fails("corrupt", "not finished"):
            meshckpt.open(path)


def test_several_items_are_top_level_keys(tmp_path):
    items = ocp.args.Composite(
        array=ocp.args.ArraySave(pattern((3,))),
        config=ocp.args.JsonSave({"name": "tiny", "sizes": [1, 2]}),
        key=ocp.args.JaxRandomKeySave(jax.random.key(5)),
        numpy=ocp.args.NumpyRandomKeySave(np.random.RandomState(5).get_state()),
        state=ocp.args.StandardSave({"w": pattern((2, 2))}),
    )
    with ocp.CheckpointManager(tmp_path) as manager:
        manager.save(1, args=items)
    (tmp_path / "1" / "input").mkdir()
    (tmp_path / "1" / "input" / "process_0-of-1.json").write_text("{}")
    expected = {
        "array": pattern((3,)),
        "config": {"name": "tiny", "sizes": [1, 2]},
        "key": np.asarray(jax.random.key_data(jax.random.key(5))),
        "numpy": np.random.RandomState(5).get_state(),
        "state": {"w": pattern((2, 2))},
    }
    assert_same(meshckpt.read_tree(tmp_path), expected)
    assert list(meshckpt.open(tmp_path).skipped) == ["input"]
    shutil.rmtree(tmp_path / "1" / "config")
    with fails("corrupt", "'config' is missing"):
        meshckpt.open(tmp_path)


def test_only_an_item_that_orbax_named_is_unwrapped(tmp_path):
    tree = {"w": pattern((2,))}
    v1.save(tmp_path / "v1", tree)
    assert_same(meshckpt.read_tree(tmp_path / "v1"), tree)
    with ocp.CheckpointManager(tmp_path / "run") as manager:
        manager.save(1, args=ocp.args.Composite(state=ocp.args.StandardSave(tree)))
    assert_same(meshckpt.read_tree(tmp_path / "run"), {"state": tree})
    assert_same(meshckpt.read_tree(save(tmp_path / "bare", jnp.arange(2.0))), {"state": tree["w"]})


def test_an_array_without_elements_needs_no_chunk(tmp_path):
    """Orbax writes these only under Pathways."""
    rewrite_array(save(tmp_path / "c", {"w": np.ones(1)}, ocdbt=False), "w", np.ones((0, 3)), chunk=[1, 3])
    assert_same(meshckpt.read_tree(tmp_path / "c"), {"w": np.ones((0, 3))})


@every_layout
@pytest.mark.parametrize("harm", ["lost", "cut short"])
def test_a_lost_chunk_is_an_error(tmp_path, ocdbt, zarr3, harm):
    noise = np.random.default_rng(0).random((64, 64))
    checkpoint = save(tmp_path / "c", {"w": noise}, ocdbt, zarr3, chunk_bytes=16384)
    largest = max((it for it in checkpoint.rglob("*") if it.is_file()), key=lambda it: it.stat().st_size)
    largest.unlink() if harm == "lost" else largest.write_bytes(largest.read_bytes()[:5000])
    with fails("corrupt", "TensorStore cannot read it"):
        meshckpt.restore(checkpoint, {"w": np.ones_like(noise)})


@pytest.mark.parametrize("ocdbt", [False, True])
def test_chunks_that_early_versions_left_out_are_zeros_only_if_an_index_says_so(tmp_path, ocdbt):
    half_zeros = np.array([0.0, 0.0, 1.0, 2.0])
    checkpoint = save(tmp_path / "c", {"w": np.ones(4)}, ocdbt, zarr3=True)
    rewrite_array(checkpoint, "w", half_zeros, ocdbt, zarr3=True, chunk=[2])
    with fails("corrupt", "is missing"):
        meshckpt.read_tree(checkpoint)
    edit_json(checkpoint / "_METADATA", store_array_data_equal_to_fill_value=False)
    if ocdbt:
        assert_same(meshckpt.read_tree(checkpoint), {"w": half_zeros})
    else:
        with fails("corrupt", "lost, or held only zeros"):
            meshckpt.read_tree(checkpoint)


def test_a_name_cannot_lead_outside_the_folder(tmp_path):
    checkpoint = save(tmp_path / "c", {"inside": np.ones(2)}, ocdbt=False)
    shutil.copytree(checkpoint / "inside", tmp_path / "outside")
    original = (checkpoint / "_METADATA").read_text()
    for name in ["../outside", str(tmp_path / "outside")]:
        (checkpoint / "_METADATA").write_text(original.replace("inside", name))
        with fails("corrupt", "not within its folder"):
            meshckpt.open(checkpoint)


def test_ocdbts_index_cannot_lead_outside_the_folder(tmp_path):
    checkpoint = save(tmp_path / "c", {"w": np.ones(2)})
    spec = {"driver": "ocdbt", "base": "memory://", "value_data_prefix": "../outside/"}
    keys = tensorstore.KvStore.open(spec | {"config": {"max_inline_value_bytes": 0}}).result()
    tensorstore.open({"driver": "zarr"}, kvstore=keys / "w/", create=True, dtype="int8", shape=[2]).result()[...] = 5
    for key in keys.base.list().result():
        file = checkpoint / key.decode()
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(keys.base[key])
    assert list((tmp_path / "outside").iterdir())
    with fails("corrupt", "Invalid key"):
        meshckpt.read_tree(checkpoint)


def test_a_chunk_that_no_memory_holds_is_an_error(tmp_path):
    checkpoint = save(tmp_path / "c", {"w": np.ones((2, 2))}, ocdbt=False)
    edit_json(checkpoint / "w" / ".zarray", chunks=[2**25, 2**25])
    with fails("out_of_memory", "decoded as a whole"):
        meshckpt.read_tree(checkpoint)


def test_any_field_of_the_metadata_may_be_wrong(tmp_path):
    def variants(node):
        yield from [None, -1, "x", [], {}]
        for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
            for variant in variants(node[key]):
                changed = node.copy()
                changed[key] = variant
                yield changed

    checkpoint = save(tmp_path / "c", {"keys": [jax.random.key(0)], "text": "x"}, ocdbt=False)
    codes = set()
    for name in ["_METADATA", "_CHECKPOINT_METADATA", "_strings.json", "array_metadatas/process_0", "keys.0/.zarray"]:
        original = (checkpoint / name).read_text()
        for text in [*map(json.dumps, variants(json.loads(original))), original[:-1], "[" * 100_000]:
            (checkpoint / name).write_text(text)
            try:
                meshckpt.read_tree(checkpoint)
            except meshckpt.Error as error:
                codes.add(error.code)
        (checkpoint / name).write_text(original)
    assert codes == {"corrupt"}


def test_a_reader_notices_that_the_checkpoint_was_replaced(tmp_path):
    stored = meshckpt.open(save(tmp_path / "c", {"a": np.ones(2), "b": np.ones(2)}, ocdbt=False))
    assert_same(stored["a"][:], np.ones(2))
    (tmp_path / "c").rename(tmp_path / "old")
    save(tmp_path / "c", {"a": np.zeros(2), "b": np.zeros(2)}, ocdbt=False)
    with fails("not_found", "replaced"):
        stored["b"][:]


@pytest.fixture
def decoded(monkeypatch):
    """The boxes that TensorStore is asked for."""
    boxes, decode = [], zarr_arrays.ZarrArray.decode
    monkeypatch.setattr(zarr_arrays.ZarrArray, "decode", lambda self, it: boxes.extend(it) or decode(self, it))
    return boxes


def test_a_chunk_is_decoded_once_and_only_if_it_is_needed(tmp_path, decoded):
    array = pattern((4096, 2048))
    rewrite_array(save(tmp_path / "c", {"w": np.ones(1)}, ocdbt=False), "w", array, chunk=[2048, 1024])
    state = {"w": np.zeros_like(array)}
    meshckpt.restore(tmp_path / "c", state)
    assert_same(state["w"], array)
    assert sorted(it.start for it in decoded) == [(0, 0), (0, 1024), (2048, 0), (2048, 1024)]
    decoded.clear()
    assert_same(meshckpt.open(tmp_path / "c")["w"][3000:3100], array[3000:3100])
    assert [it.start for it in decoded] == [(2048, 0), (2048, 1024)]


@pytest.mark.parametrize("chunk", [[4, 50, 2000], [4, 7, 20000], [1, 50, 3000], [3, 13, 7000]])
def test_chunks_that_lie_side_by_side_are_kept_only_in_part(tmp_path, monkeypatch, decoded, chunk):
    array, limit, read_ahead = pattern((4, 50, 20000)), 3 << 20, 1 << 20
    monkeypatch.setattr(decoded_chunks, "KEPT_BYTES", limit)
    monkeypatch.setattr(decoded_chunks, "_DECODED_AT_ONCE_BYTES", 1)
    rewrite_array(save(tmp_path / "c", {"w": np.ones(1)}, ocdbt=False), "w", array, chunk=chunk)
    stored, read = meshckpt.open(tmp_path / "c")["w"], 0
    for layer, row in np.ndindex(4, 50):
        assert_same(stored[layer, row], array[layer, row])
        read += array.shape[-1]
        assert (sum(it.size for it in decoded) - read) * array.itemsize <= limit + read_ahead
    assert sum(it.size for it in decoded) == array.size


def test_every_operation_takes_it(run, tmp_path):
    check_every_operation(run / "9", "w", pattern((4, 3)) + 9, tmp_path)
    run_command("import", run, tmp_path / "new")
    with meshckpt.Checkpointer(tmp_path / "new", read_only=True) as checkpointer:
        assert list(checkpointer.steps()) == [9, 10]
    assert meshckpt.open(tmp_path / "new" / "step_00000010").metadata.metrics["loss"] == 0.1


def test_it_needs_tensorstore_and_nothing_else(run):
    program = """
import sys, meshckpt
sys.modules.update(jax=None, orbax=None, tensorstore=None)
try:
    meshckpt.open(sys.argv[1])
except meshckpt.Error as error:
    print(error)
del sys.modules["tensorstore"]
print(meshckpt.read_tree(sys.argv[1])["w"][0, 0])
"""
    refusal, value = subprocess.check_output([sys.executable, "-c", program, run], text=True).splitlines()
    assert "pip install 'meshckpt[tensorstore]'" in refusal
    assert value == "10.0"


def test_tuples_of_numbers_stay_tuples_under_any_step_prefix(tmp_path):
    options = ocp.CheckpointManagerOptions(step_prefix="my_model")
    with ocp.CheckpointManager(tmp_path, options=options) as manager:
        manager.save(4, args=ocp.args.StandardSave({"w": pattern((2,)), "sizes": (3, 6), "pairs": [(1, 2), (3, 4)]}))
    state = {"w": np.zeros(2, "float32"), "sizes": (0, 0), "pairs": [(0, 0), (0, 0)]}
    meshckpt.restore(tmp_path, state)
    assert meshckpt.open(tmp_path).metadata.step == 4
    assert_same(state, {"w": pattern((2,)), "sizes": (3, 6), "pairs": [(1, 2), (3, 4)]})
