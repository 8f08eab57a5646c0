"""What a run's settings are made of, beyond the format's own kinds, and the narrow dtypes."""

import argparse
import dataclasses
import datetime
import decimal
import enum
import fractions
import io
import pathlib
import subprocess
import sys
import threading
import types
import uuid
from collections import UserDict, UserList, UserString

import equinox
import h5py
import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

import meshckpt
from checks import Holder, assert_same, fails, pattern
from meshckpt import PerRank

Phase = enum.Enum("Phase", {"WARM": "warm", "MAIN": ("main", 2)})
Level = enum.IntEnum("Level", "LOW HIGH")
Parts = enum.Flag("Parts", "MODEL OPTIMIZER")


@dataclasses.dataclass(frozen=True)
class Schedule:
    rate: float = 0.0
    phase: Phase = Phase.WARM


@dataclasses.dataclass(slots=True)
class Layer:
    weight: np.ndarray
    activation: object = abs
    steps: int = 0


SELF_DESCRIBING = {
    "enums": [Phase.MAIN, Level.HIGH, Parts.MODEL | Parts.OPTIMIZER, {Level.LOW: 1}],
    "records": [Schedule(0.1, Phase.MAIN), argparse.Namespace(rate=0.1), types.SimpleNamespace(a=[Schedule()])],
    "paths": [pathlib.Path("/data/é"), pathlib.PurePosixPath("a/b"), pathlib.PureWindowsPath("C:\\a")],
    "times": [
        datetime.datetime(2025, 10, 26, 2, 30, 0, 7, datetime.timezone(datetime.timedelta(hours=2))),
        datetime.datetime.min,
        datetime.date(2025, 1, 2),
        datetime.time(23, 59),
        datetime.timedelta(-1, 2, 3),
        datetime.timezone.utc,
        datetime.timezone(datetime.timedelta(hours=-3), "BRT"),
        np.datetime64("2025-01-02"),
        np.datetime64("NaT"),
        np.timedelta64(3, "15s"),
    ],
    "numbers": [decimal.Decimal("0.10"), fractions.Fraction(1, 3), uuid.UUID(int=7), range(1, 9, 2)],
    "others": [slice(None, 3), UserString("a"), np.complex128(1j)],
    "numpy": [np.dtype(">i2"), np.dtype(ml_dtypes.bfloat16), np.float32],
    "torch": [torch.bfloat16, torch.device("cuda", 3), torch.strided, torch.channels_last],
    "jax": [jnp.bfloat16, jnp.dtype("int4")],
}


@pytest.mark.parametrize("name", SELF_DESCRIBING)
@pytest.mark.parametrize("wrap", [lambda it: it, Holder, PerRank], ids=["value", "object", "per rank"])
def test_they_come_back_where_the_state_has_nothing_like_them(tmp_path, name, wrap):
    meshckpt.save(tmp_path / "c", {"v": wrap(SELF_DESCRIBING[name])})
    got = meshckpt.restore(tmp_path / "c", {"v": wrap(None)}).tree["v"]
    assert_same(getattr(got, "state", getattr(got, "value", got)), SELF_DESCRIBING[name])


def test_a_stream_keeps_its_position_and_a_device_its_number(tmp_path):
    stream, text = io.BytesIO(b"abcdef"), io.StringIO("a\r\nb")
    stream.seek(2)
    text.seek(1)
    meshckpt.save(tmp_path / "c", {"stream": stream, "text": text, "device": jax.devices()[0]})
    tree = meshckpt.read_tree(tmp_path / "c")
    assert (tree["stream"].read(), tree["text"].read(), tree["device"]) == (b"cdef", "\r\nb", jax.devices()[0])


def test_they_may_be_the_keys_of_arrays(tmp_path):
    saved = {torch.float16: pattern(1), pathlib.Path("/a/b"): pattern(2), datetime.date.max: pattern(3)}
    meshckpt.save(tmp_path / "c", {"v": Holder(saved)})
    assert_same(meshckpt.restore(tmp_path / "c", {"v": Holder()}).tree["v"].state, saved)
    with fails("invalid_argument", "cannot name an entry"):
        meshckpt.save(tmp_path / "d", {"v": {io.BytesIO(): pattern(1)}})


@pytest.mark.parametrize("beside", [{}, {"w": pattern(1)}], ids=["alone", "beside a tensor"])
def test_any_mapping_of_plain_data_gets_the_stored_keys_as_a_dict_does(tmp_path, beside):
    saved = UserDict(a=1, layers=[UserDict(width=2), 3], inner=UserDict({4: "x"}))
    meshckpt.save(tmp_path / "c", {"v": saved, **beside})
    assert meshckpt.open(tmp_path / "c")["v/layers/0/width"] == 2
    for fresh in (UserDict(), UserDict(a=0, layers=[], old=1), None):
        got = meshckpt.restore(tmp_path / "c", {"v": fresh, **beside}).tree["v"]
        assert (got, type(got)) == (saved, dict if fresh is None else UserDict)


def test_the_state_supplies_classes_that_no_name_finds(tmp_path):
    class Text(str):
        pass

    @dataclasses.dataclass
    class Local:
        mode: object

    mode = enum.Enum("Unlisted", "A B")
    saved = [Text("x"), Local(mode.B), UserList([1, 2]), types.MappingProxyType({"a": 1})]
    meshckpt.save(tmp_path / "c", {"v": saved})
    fresh = [Text(), Local(mode.A), UserList(), types.MappingProxyType({})]
    assert_same(meshckpt.restore(tmp_path / "c", {"v": fresh}).tree["v"], saved)
    assert_same(meshckpt.open(tmp_path / "c")["v"], ["x", {"mode": 2}, [1, 2], {"a": 1}])


def test_a_class_that_has_changed_keeps_new_fields_and_refuses_to_lose_old_ones(tmp_path):
    meshckpt.save(tmp_path / "c", {"v": Schedule(0.5, Phase.MAIN)})
    grown = dataclasses.make_dataclass("Grown", ["rate", "phase", "decay"])(0, None, 0.9)
    meshckpt.restore(tmp_path / "c", {"v": grown})
    assert vars(grown) == {"rate": 0.5, "phase": Phase.MAIN, "decay": 0.9}
    with fails("mismatch", "fields", "Shrunk"):
        meshckpt.restore(tmp_path / "c", {"v": dataclasses.make_dataclass("Shrunk", ["rate"])(0)})
    with fails("mismatch", "MAIN is not a member"):
        meshckpt.restore(tmp_path / "c", {"v": Schedule(0, enum.Enum("Phase", "WARM").WARM)})


def test_a_stored_name_imports_nothing_and_makes_no_other_class():
    unpack = meshckpt._objects.unpacking.Unpacker(in_place=False).unpack
    assert unpack((b"meshckpt.python", "object", {"args": "true"}, "subprocess:Popen")) == {"args": "true"}
    assert unpack((b"meshckpt.python", "enum", "builtins:list", "x", "abc")) == "abc"
    assert unpack((b"meshckpt.python", "enum", "this:Zen", "x", 1)) == 1
    assert "this" not in sys.modules
    with fails("unsupported", "no dtype load"):
        unpack((b"meshckpt.python", "setting", "torch", "dtype", "load"))


def test_arrays_in_records_are_tensors_and_functions_stay_the_callers(tmp_path):
    meshckpt.save(tmp_path / "c", {"layer": Layer(pattern(3), abs, 7), "args": argparse.Namespace(run=print, n=1)})
    assert list(meshckpt.open(tmp_path / "c")) == ["args", "layer/steps", "layer/weight"]
    layer, args = Layer(np.zeros(3, "f4"), round), argparse.Namespace(run=repr, n=0)
    meshckpt.restore(tmp_path / "c", {"layer": layer, "args": args})
    assert_same([layer.weight, layer.activation, layer.steps, args.run, args.n], [pattern(3), round, 7, repr, 1])


def test_an_object_that_can_be_called_is_not_taken_for_a_function(tmp_path):
    class Warmup:
        def __init__(self):
            self.calls = 0

        def __call__(self):
            self.calls += 1

    with fails("invalid_argument", "layer/activation", "Warmup"):
        meshckpt.save(tmp_path / "c", {"layer": Layer(pattern(3), Warmup())})


def test_a_dataclass_that_makes_the_state_is_called(tmp_path):
    maker = dataclasses.make_dataclass("Maker", ["n"], namespace={"__call__": lambda self: {"twice": 2 * self.n}})
    meshckpt.save(tmp_path / "c", maker(4))
    assert meshckpt.read_tree(tmp_path / "c") == {"twice": 8}


def test_an_equinox_model_keeps_its_functions_at_any_depth(tmp_path):
    class Net(equinox.Module):
        layers: list

    def net(seed):
        return Net([equinox.nn.MLP(2, 2, 4, 1, key=jax.random.key(seed)), jax.nn.gelu, (jnp.tanh,)])

    meshckpt.jax.save({"net": net(0), "own": PerRank(net(0))}, tmp_path / "c")
    got = meshckpt.jax.restore(tmp_path / "c", {"net": equinox.filter_eval_shape(net, 1), "own": PerRank(net(1))})
    assert equinox.tree_equal(got["net"], got["own"].value, net(0))


def test_placeholders_and_shardings_in_a_pytree_node_are_the_targets(tmp_path):
    class Net(equinox.Module):
        tied: equinox.nn.Shared
        extra: object

    def net(seed, extra):
        key = jax.random.key(seed)
        layers = equinox.nn.Embedding(4, 2, key=key), equinox.nn.Linear(2, 4, key=key)
        return Net(equinox.nn.Shared(layers, lambda it: it[1].weight, lambda it: it[0].weight), extra)

    meshckpt.jax.save(net(0, jax.P("data")), tmp_path / "c")
    got = meshckpt.jax.restore(tmp_path / "c", net(1, jax.P("model")))
    assert equinox.tree_equal(got.tied(), net(0, None).tied())
    assert got.extra == jax.P("model")
    with fails("invalid_argument", "extra", "lock"):
        meshckpt.jax.save(net(0, threading.Lock()), tmp_path / "d")


def nested(depth, leaf, wrap):
    for _ in range(depth):
        leaf = wrap(leaf)
    return leaf


@pytest.mark.parametrize("wrap", [lambda it: [it], lambda it: {"k": it}], ids=["lists", "dicts"])
def test_values_nest_128_deep_and_no_more(tmp_path, wrap):
    meshckpt.save(tmp_path / "c", {"v": nested(128, 1, wrap), "own": PerRank(nested(128, 1, wrap))})
    tree = meshckpt.restore(tmp_path / "c", {"v": nested(128, 0, wrap), "own": PerRank(None)}).tree
    assert tree["v"] == tree["own"].value == nested(128, 1, wrap)
    with fails("invalid_argument", "128 deep"):
        meshckpt.save(tmp_path / "d", {"v": nested(129, 1, wrap)})


@pytest.mark.parametrize("wrap", [lambda it: [it], lambda it: {"k": it}], ids=["lists", "dicts"])
def test_an_objects_arrays_may_lie_100_deep(tmp_path, wrap):
    meshckpt.save(tmp_path / "c", {"v": Holder(nested(100, pattern(1), wrap))})
    assert meshckpt.restore(tmp_path / "c", {"v": Holder()}).tree["v"].state == nested(100, pattern(1), wrap)


NARROW = {
    "int4": 16,
    "uint4": 16,
    "float4_e2m1fn": 16,
    "float8_e4m3": 256,
    "float8_e3m4": 256,
    "float8_e4m3b11fnuz": 256,
}


@pytest.mark.parametrize("dtype", NARROW)
def test_narrow_dtypes_keep_their_bits_and_cast_as_ml_dtypes_does(tmp_path, dtype):
    every = np.arange(NARROW[dtype], dtype=np.uint8).view(getattr(ml_dtypes, dtype))
    meshckpt.jax.save({"w": jnp.asarray(every), "own": PerRank(every)}, tmp_path / "c")
    got = meshckpt.jax.restore(tmp_path / "c", {"w": jnp.zeros_like(every), "own": PerRank(None)})
    assert_same([np.asarray(got["w"]), got["own"].value], [every, every])
    with h5py.File(tmp_path / "c" / "state.h5") as file:
        assert (file["state/w"].attrs["dtype"], file["state/w"][:].tobytes()) == (dtype.encode(), every.tobytes())
    wide = np.zeros(every.shape, "f4")
    meshckpt.restore(tmp_path / "c", {"w": wide}, validation="contains_state_up_to_dtype")
    np.testing.assert_array_equal(wide, every.astype("f4"))


def test_packed_fp4_goes_to_and_from_safetensors(tmp_path):
    data = torch.arange(24, dtype=torch.uint8).view(4, 6)
    packed, got = data.view(torch.float4_e2m1fn_x2), torch.zeros_like(data)
    meshckpt.save(tmp_path / "c", {"w": packed, "own": PerRank(packed)})
    assert meshckpt.read_tree(tmp_path / "c", library="torch")["own"][0].dtype == packed.dtype
    safetensors.torch.save_file({"w": packed}, tmp_path / "w.safetensors")
    meshckpt.restore(tmp_path / "w.safetensors", {"w": got.view(packed.dtype)})
    assert torch.equal(got, data)
    with fails("mismatch", "float4_e2m1fn_x2"):
        meshckpt.restore(tmp_path / "w.safetensors", {"w": torch.zeros(4, 6)}, validation="exact_up_to_dtype")

    def command(*words):
        return subprocess.run([sys.executable, "-m", "meshckpt", *words], cwd=tmp_path, capture_output=True).returncode

    safetensors.torch.save_file({"w": (data + 1).view(packed.dtype)}, tmp_path / "other.safetensors")
    assert command("import", "w.safetensors", "imported", "--dtype", "bfloat16") == 0
    assert command("show", "imported", "--stats") == 0
    assert command("diff", "imported", "other.safetensors") == 1
    assert command("export", "imported", "out.safetensors") == 0
    exported = safetensors.torch.load_file(tmp_path / "out.safetensors")["w"]
    assert exported.dtype == packed.dtype
    assert torch.equal(exported.view(torch.uint8), data)
