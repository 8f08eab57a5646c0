"""The rules for what trainers put around DCP, and bad input. scripts/suites/trainer-formats runs the trainers."""

import json
import pickle

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import StateDictOptions, get_optimizer_state_dict, set_optimizer_state_dict

import meshckpt
from checks import Holder, assert_same, fails, pattern
from torch_checks import assert_same_tensors, assert_same_tree, group_settings, snapshot

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
FLAT = StateDictOptions(flatten_optimizer_state_dict=True)


def new_job(seed, steps=0):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.Linear(4, 2))
    groups = [{"params": model[0].parameters()}, {"params": model[1].parameters(), "lr": 0.5 + seed}]
    optimizer = torch.optim.AdamW(groups, lr=0.1 + seed)
    for _ in range(steps):
        model(torch.ones(3)).sum().backward()
        optimizer.step()
    return model, optimizer


def assert_same_job(actual, expected):
    assert_same_tensors(snapshot(*actual), snapshot(*expected))
    assert group_settings(actual[1]) == group_settings(expected[1])


@pytest.fixture
def flat_job(tmp_path):
    job = new_job(seed=0, steps=2)
    dcp.save({"model": job[0], "optimizer": get_optimizer_state_dict(*job, options=FLAT)}, checkpoint_id=tmp_path)
    return job


def test_a_flattened_optimizer_restores_into_an_ordinary_one(tmp_path, flat_job):
    model, optimizer = new_job(seed=1)
    meshckpt.restore(tmp_path, {"model": model, "optimizer": optimizer})
    assert_same_job((model, optimizer), flat_job)
    reader = meshckpt.open(tmp_path)
    assert [reader[f"optimizer/param_groups/{it}"]["param_group"] for it in ("0.bias", "1.weight")] == [0, 1]


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_flattened_optimizer_restores_into_its_like(tmp_path, flat_job, wrapped):
    job = new_job(seed=1)
    flat = get_optimizer_state_dict(*job, options=FLAT)
    holder = Holder(flat)
    meshckpt.restore(tmp_path, {"model": job[0], "optimizer": holder if wrapped else flat})
    set_optimizer_state_dict(*job, holder.state, options=FLAT)
    assert_same_job(job, flat_job)


def test_a_slot_that_is_a_dict_keeps_its_keys(tmp_path):
    def flat(fill):
        slots = {"state.a.w.factors.left": torch.full([2], fill), "state.a.w.step": torch.tensor(fill)}
        return slots | {"param_groups.a.w.lr": fill}

    dcp.save({"optimizer": flat(1.0)}, checkpoint_id=tmp_path)
    assert "optimizer/state/a.w/factors/left" in meshckpt.open(tmp_path)
    state = {"optimizer": flat(2.0)}
    meshckpt.restore(tmp_path, state)
    assert_same_tree(sorted(state["optimizer"].items()), sorted(flat(1.0).items()))


def test_keys_that_only_look_like_a_flattened_optimizer_stay(tmp_path):
    dcp.save({"cell": {"state.a.weight": torch.ones(2)}}, checkpoint_id=tmp_path)
    assert list(meshckpt.open(tmp_path)) == ["cell/state.a.weight"]


def test_a_list_of_schedulers_in_a_file_restores_into_live_ones(tmp_path):
    saved, live = (torch.optim.lr_scheduler.MultiStepLR(new_job(seed)[1], [seed + 1]) for seed in (0, 1))
    torch.save({"lr_schedulers": [saved.state_dict()]}, tmp_path / "last.ckpt")
    meshckpt.restore(tmp_path / "last.ckpt", {"lr_schedulers": [live]})
    assert_same(live.state_dict(), saved.state_dict())


def test_a_key_in_both_the_shards_and_the_plain_file_is_refused(tmp_path):
    dcp.save({"w": torch.ones(2)}, checkpoint_id=tmp_path)
    torch.save({"step": 3}, tmp_path / "meta.pt")
    assert sorted(meshckpt.open(tmp_path)) == ["step", "w"]
    torch.save({"w": 3}, tmp_path / "meta.pt")
    with fails("unsupported", "two parts", "'w'"):
        meshckpt.open(tmp_path)
    torch.save([3], tmp_path / "meta.pt")
    with fails("corrupt", "no dict"):
        meshckpt.open(tmp_path)


def test_the_hugging_face_trainers_files_are_kept_or_listed(tmp_path):
    dcp.save({"model": {"w": torch.ones(2)}}, checkpoint_id=tmp_path / "pytorch_model_fsdp_0")
    progress = {"global_step": 3, "log_history": [{"loss": 0.5}]}
    (tmp_path / "trainer_state.json").write_text(json.dumps(progress))
    torch.save({"last_epoch": 3}, tmp_path / "scheduler.pt")
    torch.save(Holder(), tmp_path / "training_args.bin")
    reader = meshckpt.open(tmp_path)
    assert (reader["trainer_state"], reader["scheduler/last_epoch"]) == (progress, 3)
    assert list(reader.skipped) == ["training_args"]

    (tmp_path / "optimizer_0").mkdir()
    with fails("corrupt", "optimizer_0/.metadata"):
        meshckpt.open(tmp_path)


def save_as_flattened(folder, stored, shape):
    dcp.save({"w": torch.from_numpy(stored)}, checkpoint_id=folder)
    metadata = pickle.loads((folder / ".metadata").read_bytes())
    metadata.mcore_data = {"w": {"nd_reformulated_orig_global_shape": shape}}
    (folder / ".metadata").write_bytes(pickle.dumps(metadata))
    torch.save({}, folder / "common.pt")


def test_a_tensor_with_flattened_ranges_is_read_in_any_part(tmp_path):
    whole = pattern((6, 8))
    save_as_flattened(tmp_path, whole.reshape(3, 2, 2, 4).transpose(0, 2, 1, 3).reshape(3, 2, 8), whole.shape)
    stored = meshckpt.open(tmp_path)["w"]
    for part in (np.s_[:], np.s_[1:5, 3:6], np.s_[:, 7], np.s_[4, 1:2]):
        assert_same(stored[part], whole[part])


@pytest.mark.parametrize("shape", [(6, 10), (7, 8), (48,), (6, -8)])
def test_a_shape_that_the_flattened_ranges_do_not_fill_is_refused(tmp_path, shape):
    save_as_flattened(tmp_path, pattern((3, 2, 8)), shape)
    with fails("corrupt"):
        meshckpt.open(tmp_path)
