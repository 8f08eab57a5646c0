"""The command, on DCP folders."""

import json

import pytest
import torch
import torch.distributed.checkpoint as dcp

import meshckpt
from commands import run_command

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def state_at(step):
    return {"model": {"w": torch.full((3, 2), float(step))}, "progress": {"tokens": 100 * step, "seen": {}}}


@pytest.fixture
def run(tmp_path):
    for step in (9, 10, 11):
        dcp.save(state_at(step), checkpoint_id=tmp_path / "old run" / f"step-{step}", no_dist=True)
    (tmp_path / "old run" / "step-11" / ".metadata").unlink()  # DCP writes it last
    return tmp_path / "old run"


def test_show_diff_and_verify_take_a_step_or_its_run(run):
    shown = json.loads(run_command("show", run, "--json"))
    assert (shown["kind"], shown["step"], [it["name"] for it in shown["tensors"]]) == ("dcp", 10, ["model/w"])
    assert [(it["name"], it["value"]) for it in shown["values"]] == [("progress/tokens", 1000)]
    differences = run_command("diff", run / "step-9", run, status=1)
    assert "6 of 6 elements" in differences
    assert "900 -> 1000" in differences
    assert json.loads(run_command("verify", run, "--json"))["ok"]

    chunks = run / "step-10" / "__0_0.distcp"
    start, _, end = chunks.read_bytes().rpartition(b"_rebuild_tensor_v2")
    chunks.write_bytes(start + b"_rebuild_tensor_v9" + end)
    assert "damaged tensor model/w" in run_command("verify", run, status=1)


def test_importing_a_run_gives_a_run_with_every_finished_step(run, tmp_path):
    report = json.loads(run_command("import", run, tmp_path / "new", "--json"))
    assert [it["left_out"] for it in report["steps"]] == [[], []]
    with meshckpt.Checkpointer(tmp_path / "new") as checkpointer:
        assert checkpointer.steps() == [9, 10]
        step, state = checkpointer.restore(state_at(0))
    assert (step, state["progress"]) == (10, state_at(10)["progress"])
    assert torch.equal(state["model"]["w"], state_at(10)["model"]["w"])


def test_export_gives_safetensors(run, tmp_path):
    run_command("export", run, tmp_path / "w.safetensors", "--only", "model", "--rename", "model/*=*")
    assert meshckpt.read_tree(tmp_path / "w.safetensors")["w"].tolist() == [[10, 10]] * 3


def test_an_import_of_a_run_gets_past_damage_and_can_be_continued(run, tmp_path):
    chunks = run / "step-10" / "__0_0.distcp"
    chunks.rename(tmp_path / "lost")
    assert "damaged: step 10 (" in run_command("import", run, tmp_path / "new", status=1)
    assert [it.name for it in (tmp_path / "new").glob("step_*")] == ["step_00000009"]

    (tmp_path / "lost").rename(chunks)
    report = json.loads(run_command("import", run, tmp_path / "new", "--json"))
    assert [it["source"] for it in report["steps"]] == [str(run / "step-10")]
    assert "already there" in run_command("import", run.rename(tmp_path / "another"), tmp_path / "new", status=2)


def test_a_checkpoint_without_a_step_in_its_name_is_never_passed_over_in_silence(run, tmp_path, caplog):
    torch.save(state_at(12), run / "last.ckpt")
    assert json.loads(run_command("import", run, tmp_path / "new", "--json"))["left_out"] == ["last.ckpt"]
    meshckpt.restore(run, state_at(0))
    with meshckpt.Checkpointer(tmp_path / "next", start_from=run) as checkpointer:
        assert checkpointer.restore(state_at(0))[0] == 10
    assert ["give no step: last.ckpt" in it for it in caplog.messages] == [True, True]
