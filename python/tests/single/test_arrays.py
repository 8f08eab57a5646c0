import array
import sys
import threading
import tracemalloc

import h5py
import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import meshckpt
from checks import assert_same, fails, flip_byte_of, pattern
from meshckpt import Box, Layout, Slice, Tensor

NUMPY_DTYPES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64 complex128"
ML_DTYPES = "bfloat16 float8_e4m3fn float8_e5m2 float8_e4m3fnuz float8_e5m2fnuz float8_e8m0fnu"


class OnlyDlpack:
    def __init__(self, array):
        self.__dlpack_device__ = array.__dlpack_device__
        self._array = array

    def __dlpack__(self, **options):
        return self._array.__dlpack__(**options)


def test_every_dtype_and_odd_shape_keeps_its_bits(tmp_path):
    dtypes = [np.dtype(it) for it in NUMPY_DTYPES.split()] + [
        np.dtype(getattr(ml_dtypes, it)) for it in ML_DTYPES.split()
    ]
    bits = np.arange(2**16, dtype=np.uint16).view(np.uint8)
    saved = {it.name: (bits & 1 if it.name == "bool" else bits).view(it) for it in dtypes}
    saved |= {str(shape): pattern(shape) for shape in [(), (1,), (0,), (0, 8)]}
    meshckpt.save(tmp_path / "c", saved)
    assert_same(meshckpt.restore(tmp_path / "c", {name: np.ones_like(it) for name, it in saved.items()}).tree, saved)
    assert_same({name: meshckpt.open(tmp_path / "c")[name][...] for name in saved}, saved)


def test_strided_arrays_and_both_protocols_are_filled_in_place(tmp_path):
    whole = pattern((4, 6))
    meshckpt.save(
        tmp_path / "c", {"t": whole.T, "r": whole[::-1, ::2], "b": array.array("i", [1, 2]), "d": OnlyDlpack(whole)}
    )
    wide, buffer, exported = np.zeros((4, 6), "f4"), array.array("i", [0, 0]), np.zeros((4, 6), "f4")
    state = {"t": np.zeros((6, 4), "f4"), "r": wide[::-1, ::2], "b": buffer, "d": OnlyDlpack(exported)}
    meshckpt.restore(tmp_path / "c", state, direct_io=False)
    assert_same([state["t"], wide[:, ::2], exported], [whole.T, whole[:, ::2], whole])
    assert not wide[:, 1::2].any()
    assert list(buffer) == [1, 2]


def test_a_read_only_array_is_saved_but_not_restored_into(tmp_path):
    fixed = pattern(4)
    fixed.flags.writeable = False
    meshckpt.save(tmp_path / "c", {"w": fixed})
    with fails("invalid_argument", "w"):
        meshckpt.restore(tmp_path / "c", {"w": fixed})


@pytest.mark.parametrize("bad", [pattern(2, ">f4"), np.ma.masked_array([1.0]), np.zeros(2, "datetime64[s]")])
def test_an_array_that_would_lose_something_is_refused(tmp_path, bad):
    with fails("unsupported", "model/w"):
        meshckpt.save(tmp_path / "c", {"model": {"w": bad}})


def test_marks_reach_the_checkpoint(tmp_path):
    pi = np.array([0x4048F5C3], np.uint32).view("f4")
    halves = Tensor(np.array([0x4049], np.uint16), dtype="bfloat16")
    meshckpt.save(
        tmp_path / "c", {"w": Tensor(pi).stored_as("bfloat16").annotated("unit", "m").frozen(), "raw": halves}
    )
    stored = meshckpt.open(tmp_path / "c")
    assert_same(stored["w"][:], stored["raw"][:])
    assert (stored["w"].original_dtype_name, stored["w"].annotations) == ("float32", {"unit": "m"})


def test_a_mismatch_changes_nothing_and_options_are_checked(tmp_path):
    meshckpt.save(tmp_path / "c", {"a": pattern(3), "b": pattern(3), "step": 4})
    state = {"a": np.zeros(3, "f4"), "b": np.zeros(3, "f8"), "step": 0}
    with fails("mismatch", "float64"):
        meshckpt.restore(tmp_path / "c", state)
    assert not state["a"].any()
    assert state["step"] == 0
    with fails("invalid_argument", "contains_state"):
        meshckpt.restore(tmp_path / "c", state, validation="loose")
    with fails("invalid_argument", "overwite", "overwrite"):
        meshckpt.save(tmp_path / "c", state, overwite=True)
    with fails("already_exists"):
        meshckpt.save(tmp_path / "c", state)
    with fails("not_found", "nowhere"):
        meshckpt.restore(tmp_path / "nowhere", state)
    report = meshckpt.restore(tmp_path / "c", state, validation="exact_up_to_dtype", filter=lambda name: name != "a")
    assert (report.restored, report.bytes, state["a"].any()) == (["b", "step"], 12, False)
    assert_same(state["b"], pattern(3, "f8"))


def test_no_copy_is_made_in_python(tmp_path):
    state = {"w": np.ones((2048, 2048), "f4").T}
    tracemalloc.start()
    meshckpt.save(tmp_path / "c", state)
    meshckpt.restore(tmp_path / "c", state)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < state["w"].nbytes / 16


def test_other_threads_run_during_io(tmp_path):
    # With so long an interval, a thread gets the GIL only when the holder lets go of it.
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    ticks, seen, done = [], [], threading.Event()

    def tick():
        while not done.wait(0.0001):
            ticks.append(1)

    thread = threading.Thread(target=tick)
    thread.start()
    try:
        for call in (meshckpt.save, meshckpt.restore):
            seen.clear()
            call(tmp_path / "c", {"w": np.ones(2**24, "f4")}, progress=lambda *_: seen.append(len(ticks)))
            assert seen[-1] > seen[0]
    finally:
        sys.setswitchinterval(interval)
        done.set()
        thread.join()


def test_h5py_and_safetensors_live_in_the_same_process(tmp_path):
    meshckpt.save(tmp_path / "c", {"model": {"w": pattern((3, 4))}})
    with h5py.File(tmp_path / "c" / "state.h5") as ours, h5py.File(tmp_path / "plain.h5", "w") as plain:
        plain.create_dataset("w", data=ours["state/model/w"][:], compression="gzip")
    safetensors.numpy.save_file({"w": pattern((3, 4))}, tmp_path / "w.safetensors")
    for source in ("plain.h5", "w.safetensors"):
        assert_same(meshckpt.restore(tmp_path / source, {"w": np.zeros((3, 4), "f4")}).tree["w"], pattern((3, 4)))


def test_open_indexes_as_numpy_does(tmp_path, monkeypatch):
    monkeypatch.setattr(meshckpt._reader, "_READ_BYTES", 256)
    whole = pattern((30, 5, 4))
    meshckpt.save(tmp_path / "c", {"model": {"w": whole}, "lr": 0.5}, step=7, metrics={"loss": np.float32(2)})
    stored = meshckpt.open(tmp_path / "c")
    s = np.s_
    for key in [s[10:20], s[3], s[-1, 2, 0], s[..., 1], s[::7, ::-2], s[25:2:-3, ..., 1:], s[5:5], s[1, 1, 1, ...], ()]:
        assert_same(stored["model/w"][key], whole[key])
    assert (list(stored), stored["lr"], stored.metadata.step, stored.metadata.metrics) == (
        ["lr", "model/w"],
        0.5,
        7,
        {"loss": 2},
    )
    for key, error in [(30, IndexError), (s[0, 0, 0, 0], IndexError), ([1, 2], TypeError)]:
        with pytest.raises(error):
            stored["model/w"][key]
    with pytest.raises(KeyError, match="closest: model/w"):
        stored["model/v"]


def test_open_verifies_just_the_blocks_that_it_reads(tmp_path):
    whole = pattern((64, 64))
    meshckpt.save(tmp_path / "c", {"w": whole}, storage={"block_bytes": 256})
    flip_byte_of(tmp_path / "c", whole[15].tobytes())
    stored = meshckpt.open(tmp_path / "c")["w"]
    assert_same(stored[20:30], whole[20:30])
    with fails("corrupt", "w"):
        stored[10:20]


def test_layouts_and_slices_parse_and_print():
    assert Layout("data+model, -") == Layout([("data", "model"), None]) == Layout.parse(str(Layout("data+model, -")))
    assert Slice.parse("2 4 1,1:-") == Slice((2, 4), Box((1, 0), (1, 4)))
    assert str(Slice.parse("2 4 1,1:-")) == "2 4 1,1:-"
    with fails("invalid_argument", "data"):
        Layout(["data", "data"])


def test_a_tensor_follows_its_data(tmp_path):
    tensors = {
        "sharded": Tensor.sharded(np.zeros(3, "f4"), [3], "-"),
        "flat": Tensor.flat_range(np.zeros(3, "f4"), [3], 0, 3),
        "viewed": Tensor(np.zeros(3, "f4"), dtype="float32"),
    }
    for tensor in tensors.values():
        tensor.data = pattern(3)
    meshckpt.save(tmp_path / "c", tensors)
    for tensor in tensors.values():
        tensor.data = np.ones(3, "f4")
    meshckpt.restore(tmp_path / "c", tensors)
    for tensor in tensors.values():
        assert_same(tensor.data, pattern(3))
