"""`export --format dcp`, judged by what stock DCP makes of the folder."""

import collections
import json
import resource
import signal

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import meshckpt
from checks import flip_byte_of, pattern
from commands import run_command
from meshckpt import _core
from meshckpt._formats import dcp_export, dcp_export_tree
from torch_checks import assert_same_tensors, assert_same_tree, group_settings, snapshot

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


@pytest.fixture
def export(tmp_path, capfd):
    """Exports to tmp_path/dcp, and gives the report. It runs in this process, since importing torch takes seconds."""

    def run(source, *flags):
        words = ["meshckpt", "export", source, tmp_path / "dcp", "--format", "dcp", "--json", *flags]
        capfd.readouterr()
        _core.run_command([str(it).encode() for it in words], True)
        return json.loads(capfd.readouterr().out)

    handlers = {it: signal.getsignal(it) for it in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)}
    yield run
    for number, handler in handlers.items():
        signal.signal(number, signal.SIG_DFL if handler is None else handler)


@pytest.fixture
def through_dcp(tmp_path, export):
    """Saves a state, exports it, and gives what `dcp_to_torch_save` finds there."""

    def run(state, *flags, left_out=()):
        meshckpt.save(tmp_path / "ours", state)
        assert export(tmp_path / "ours", *flags).get("left_out") == list(left_out)
        return contents_of(tmp_path / "dcp")

    return run


def contents_of(folder):
    dcp_to_torch_save(folder, folder.with_suffix(".pt"))
    return torch.load(folder.with_suffix(".pt"), weights_only=False)


def in_order(tree):
    """DCP goes by names, so the order of a dict's keys means nothing."""
    if isinstance(tree, dict):
        return {key: in_order(tree[key]) for key in sorted(tree, key=str)}
    return [in_order(it) for it in tree] if isinstance(tree, list) else tree


def job(seed, steps, named=False, lr=0.1):
    torch.manual_seed(seed)
    layers = {"z": nn.Linear(3, 3), "norm": nn.BatchNorm1d(3), "a": nn.Linear(3, 3), "tied": nn.Linear(3, 3)}
    model = nn.Sequential(collections.OrderedDict(layers))
    model.tied.weight = model.z.weight
    members = [it if named else it[1] for it in model.named_parameters()]
    groups = [{"params": members[:3]}, {"params": members[3:], "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, lr=lr)
    parts = [torch.optim.lr_scheduler.LinearLR(optimizer), torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 9])]
    scheduler = torch.optim.lr_scheduler.SequentialLR(optimizer, parts, [1])
    for _ in range(steps):
        model(torch.randn(4, 3)).square().sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    return {"model": model, "optim": optimizer, "sched": scheduler, "step": steps}


def as_dcp_takes(state):
    model, optimizer = get_state_dict(state["model"], state["optim"])
    return state | {"model": model, "optim": optimizer}


def stock_contents(state, folder):
    dcp.save(state, checkpoint_id=folder)
    return in_order(contents_of(folder))


@pytest.mark.parametrize("variant", [{}, {"named": True}, {"lr": torch.tensor(0.1)}], ids=str)
def test_a_training_state_is_what_dcp_would_have_saved_and_resumes(tmp_path, through_dcp, variant):
    saved = job(0, 3, **variant)
    assert_same_tree(in_order(through_dcp(saved)), stock_contents(as_dcp_takes(saved), tmp_path / "stock"))

    fresh = job(1, 0, **variant)
    loaded = as_dcp_takes(fresh)
    dcp.load(loaded, checkpoint_id=tmp_path / "dcp")
    set_state_dict(fresh["model"], fresh["optim"], model_state_dict=loaded["model"], optim_state_dict=loaded["optim"])
    assert_same_tensors(snapshot(fresh["model"], fresh["optim"]), snapshot(saved["model"], saved["optim"]))
    assert_same_tree(in_order(group_settings(fresh["optim"])), in_order(group_settings(saved["optim"])))
    assert (loaded["step"], fresh["sched"].last_epoch) == (3, 3)


def test_a_dcp_folder_comes_back_the_same_from_import_and_export(tmp_path, export):
    saved = as_dcp_takes(job(0, 3, named=True))
    expected = stock_contents(saved, tmp_path / "stock")
    run_command("import", tmp_path / "stock", tmp_path / "ours")
    assert export(tmp_path / "ours")["left_out"] == []
    assert_same_tree(in_order(contents_of(tmp_path / "dcp")), expected)
    loaded = as_dcp_takes(job(1, 0, named=True))
    dcp.load(loaded, checkpoint_id=tmp_path / "dcp")
    assert_same_tree(in_order(loaded["optim"]), expected["optim"])


def test_a_checkpoint_that_lacks_the_order_has_its_groups_sorted_and_other_settings_listed(through_dcp):
    settings = {"layers.10": (0.1, 0), "layers.9": (0.1, 0), "stage": (0.2, 0), "last": (0.3, 2)}
    groups = {name: {"lr": lr, "param_group": at} for name, (lr, at) in settings.items()}
    state = {"optim": {"param_groups": groups, "state": {"last": {"step": torch.ones(())}}}}
    found = through_dcp(state, left_out=["optim/param_groups/stage"])["optim"]["param_groups"]
    assert found == [
        {"lr": 0.1, "params": ["layers.9", "layers.10", "stage"]},
        {"params": []},
        {"lr": 0.3, "params": ["last"]},
    ]


def test_parameters_are_named_within_the_model_whatever_its_key_is(tmp_path, through_dcp):
    state = job(0, 1)
    model, optimizer = get_state_dict(state["model"], state["optim"])
    found = through_dcp({"app": [{"net": state["model"], "adam": state["optim"]}]})
    assert_same_tree(in_order(found), stock_contents({"app": [{"net": model, "adam": optimizer}]}, tmp_path / "stock"))


def test_an_optimizer_without_its_model_keeps_its_positions(tmp_path, through_dcp, caplog):
    optimizer = torch.optim.Adam([nn.Parameter(torch.zeros(it + 1)) for it in range(12)])
    for parameter in optimizer.param_groups[0]["params"]:
        parameter.grad = torch.randn_like(parameter)
    optimizer.step()
    state = {"optim": optimizer}
    assert_same_tree(in_order(through_dcp(state)), stock_contents(state, tmp_path / "stock"))
    assert "'optim' has its slots by position" in caplog.text


def test_containers_and_values_are_flattened_as_dcp_does(tmp_path, through_dcp):
    state = {
        "list": [torch.ones(2), {"a": 1, 5: [1, 2]}, "text"],
        "pair": (torch.arange(3), [torch.ones(1), 2]),
        "plain": {"none": None, "nested": [[1], [2, (3, b"4")]], "empty": {}, "dtype": torch.bfloat16, "big": 1 << 90},
        "keys": {"a/b": torch.ones(1), ("c", 1): torch.zeros(1)},
    }
    assert_same_tree(in_order(through_dcp(state)), stock_contents(state, tmp_path / "stock"))


def test_a_state_without_tensors(through_dcp):
    assert through_dcp([{"a": 1}, meshckpt.PerRank(5), 2.5], left_out=["1"]) == {"0": {"a": 1}, "2": 2.5}


def test_every_kind_of_tensor_keeps_its_bits(through_dcp):
    dtypes = ["bool", "uint16", "int64", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float64", "complex64"]
    state = {
        f"{dtype} {shape}": torch.from_numpy(pattern(shape) + 1 * np.ones(shape, "f4")).to(getattr(torch, dtype))
        for dtype in dtypes
        for shape in ((1,), (0,), (2, 0, 3), (2, 3))
    }
    state |= {f"{dtype} scalar": torch.tensor(3.0).to(getattr(torch, dtype)) for dtype in dtypes}
    assert_same_tensors(through_dcp(state), state)


def test_a_large_tensor_goes_in_chunks_and_a_large_tuple_as_a_list(tmp_path, through_dcp, monkeypatch):
    monkeypatch.setattr(dcp_export, "CHUNK_BYTES", 100)
    monkeypatch.setattr(dcp_export_tree, "LARGEST_TUPLE", 100)
    tensors = tuple(torch.from_numpy(pattern(it)) for it in ((77,), (9, 7), (2, 3, 61), (3, 5, 2, 4)))
    assert_same_tree(through_dcp({"all": tensors}), {"all": list(tensors)})
    described = dcp.FileSystemReader(tmp_path / "dcp").read_metadata().state_dict_metadata
    assert max(chunk.sizes.numel() for it in described.values() for chunk in it.chunks) == 25


def test_flags_apply_and_items_that_are_left_keep_their_positions(through_dcp):
    state = {"layers": [torch.zeros(1), torch.ones(2)], "step": 7, "other": 1}
    found = through_dcp(state, "--only", "layers/1", "--only", "step", "--dtype", "bf16")
    assert_same_tree(in_order(found), {"layers": {"1": torch.ones(2, dtype=torch.bfloat16)}, "step": 7})


def test_a_value_of_an_unknown_kind_is_listed(tmp_path, through_dcp, monkeypatch):
    monkeypatch.setattr(meshckpt._objects.unpacking, "LEAF_KINDS", ())
    point = collections.namedtuple("Point", "x y")(1, 2)
    assert through_dcp({"new": range(3), "point": point}, left_out=["new"]) == {"point": (1, 2)}


@pytest.mark.parametrize(
    ("state", "code", "phrase"),
    [
        ({"a.b": pattern(1), "a": {"b": pattern(1)}}, "invalid_argument", "a.b"),
        ({"w": np.zeros(2, ml_dtypes.float4_e2m1fn)}, "unsupported", "float4_e2m1fn"),
    ],
)
def test_what_dcp_cannot_hold_is_refused_and_leaves_nothing(tmp_path, export, state, code, phrase):
    meshckpt.save(tmp_path / "ours", state)
    error = export(tmp_path / "ours")["error"]
    assert (error["code"], phrase in error["message"]) == (code, True), error
    assert [it.name for it in tmp_path.iterdir()] == ["ours"]


def test_a_failed_write_and_a_damaged_source_leave_nothing(tmp_path, export):
    meshckpt.save(tmp_path / "ours", {"w": pattern(100_000)})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, limits[1]))
    try:
        error = export(tmp_path / "ours")["error"]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (error["code"], "File too large" in error["message"]) == ("io", True), error
    flip_byte_of(tmp_path / "ours", pattern(100).tobytes())
    assert export(tmp_path / "ours")["error"]["code"] == "corrupt"
    assert [it.name for it in tmp_path.iterdir()] == ["ours"]
