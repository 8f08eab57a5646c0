"""The Hugging Face Trainer. transformers_job.py trains, and these tests read what it saw."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

import meshckpt
from launchers import free_port, launch, torchrun

JOB = Path(__file__).with_name("transformers_job.py")
EXAMPLE = Path(__file__).parents[3] / "examples/finetune"
KINDS = ("ddp", "fsdp", "ddp_lora", "fsdp_lora", "stream", "damaged")


def close_to(numbers):
    """Another number of ranks adds in another order."""
    return pytest.approx(numbers, abs=2e-4)


def steps(*numbers):
    return [f"step_{it:08}" for it in numbers]


def run(launcher, folder, *parts):
    """What each part saw. The part "killed" ends the job."""
    command = ["timeout", "-k", "40", "600", *launcher, JOB, folder, *parts]
    job = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    was_killed = any(folder.glob("killed/rank_*_is_killed"))
    assert (was_killed and job.returncode != 0) if "killed" in parts else job.returncode == 0, job.stdout
    return {it: json.loads((folder / f"{it}.json").read_text()) for it in parts if it != "killed"}


def damage(step):
    """Inverts the bytes of one weight."""
    weight = meshckpt.open(step)["model/model.layers.0.mlp.up_proj.weight"][...].tobytes()
    (file,) = (it for it in step.rglob("*") if it.is_file() and weight in it.read_bytes())
    file.write_bytes(file.read_bytes().replace(weight, bytes(255 - it for it in weight)))


def kill_and_resume(first, second, folder, *parts):
    seen = run(first, folder, "undisturbed", *parts, "killed")
    damage(folder / "killed/damaged/_checkpoints/step_00000006")
    return seen | run(second, folder, "resumed")


def assert_resumed_as_undisturbed(seen, kind):
    resumed, undisturbed = seen["resumed"][kind], seen["undisturbed"][kind]
    first_steps = {"damaged": [4], "fsdp": [7, 8]}.get(kind, [7])  # "fsdp" was killed while it wrote step 7
    assert resumed["steps"][0] in first_steps
    assert resumed["sharded"] == (kind in ("fsdp", "fsdp_lora", "damaged"))
    assert len(resumed["losses"]) == 10
    assert resumed["losses"] == close_to(undisturbed["losses"])
    assert resumed["logits"] == close_to(undisturbed["logits"])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("transformers")


@pytest.fixture(scope="module")
def seen(folder):
    """Killed on 2 ranks, and resumed on 3."""
    return kill_and_resume(launch(2), launch(3), folder, "preempted", "best", "sources", "refused")


@pytest.fixture(scope="module")
def seen_in_full(tmp_path_factory):
    return run(launch(2), tmp_path_factory.mktemp("more"), "undisturbed", "epochs", "variants", "crossed")


@pytest.mark.parametrize("kind", KINDS)
def test_a_killed_job_resumes_on_more_ranks_and_exports_the_undisturbed_model(seen, kind):
    assert_resumed_as_undisturbed(seen, kind)


def test_only_a_damaged_step_gives_a_warning_and_it_is_set_aside(seen):
    assert [kind for kind in KINDS if seen["resumed"][kind]["warnings"]] == ["damaged"]
    assert sum(it.startswith("step_00000006.damaged") for it in seen["resumed"]["damaged"]["kept"]) == 1


def test_save_total_limit_keeps_the_newest_steps(seen):
    kept = {kind: seen["resumed"][kind]["kept"] for kind in ("fsdp", "ddp", "ddp_lora")}
    assert kept == {"fsdp": steps(10), "ddp": steps(9, 10), "ddp_lora": steps(3, 6, 9, 10)}


def test_a_finished_run_takes_no_more_steps(seen):
    assert seen["resumed"]["finished"]["steps"] == []
    assert seen["resumed"]["finished"]["losses"] == seen["resumed"]["ddp"]["losses"]


@pytest.mark.usefixtures("seen")
def test_nothing_is_pickled(folder):
    files = [it for part in ("killed", "resumed") for it in (folder / part).rglob("*") if it.is_file()]
    assert {"training_args.json", "model.safetensors", "adapter_model.safetensors"} <= {it.name for it in files}
    assert [it for it in files if it.suffix in (".bin", ".pt", ".pth", ".pkl", ".distcp")] == []


@pytest.mark.usefixtures("seen")
def test_fsdp_exports_the_same_weights_as_ddp_with_tied_ones_once(folder):
    names = [list(meshckpt.open(folder / "resumed" / kind).tensors) for kind in ("fsdp", "ddp")]
    assert names[0] == names[1]
    assert "lm_head.weight" not in names[0]


@pytest.mark.usefixtures("seen")
def test_a_peft_step_leaves_out_the_base_model(folder):
    stored = meshckpt.open(folder / "killed/fsdp_lora/_checkpoints/step_00000010")
    weights = [it for it in stored.tensors if it.startswith("model/")]
    assert sum("lora_" in it for it in weights) == 4
    assert all("lora_" in it or "modules_to_save" in it for it in weights)


def test_another_base_model_gets_a_warning(seen):
    (warning,) = seen["sources"]["other_base"]["warnings"]
    assert "was trained on another base model" in warning


@pytest.mark.parametrize(("when", "step"), [("within_an_epoch", 6), ("between_epochs", 4)])
def test_a_signal_to_one_rank_saves_and_stops_and_dropout_goes_on_exactly(seen, when, step):
    first, second = seen["preempted"][when]
    assert (first["exit"], first["kept"]) == ([0, step], steps(step))
    assert second["steps"][0] == step + 1
    assert second["losses"] == seen["preempted"]["undisturbed"]["losses"]


@pytest.mark.parametrize("kind", ["fsdp", "ddp_lora"])
def test_the_best_model_and_early_stopping_outlive_a_restart(seen, kind):
    second = seen["best"][kind]["second"]
    assert (second["steps"], second["kept"]) == ([7, 8], steps(4, 8))
    assert second["best"].endswith("moved/_checkpoints/step_00000004")
    assert second["logits"] == close_to(seen["best"][kind]["logits"])


@pytest.mark.parametrize(("source", "step"), [("other_step", 3), ("subclass", 6), ("stock_by_path", 3), ("stock", 6)])
def test_it_resumes_from_another_run_and_from_transformers_own_checkpoint(seen, source, step):
    resumed = seen["sources"][source]
    assert (resumed["steps"], resumed["kept"]) == (list(range(step + 1, 11)), steps(9, 10))
    assert resumed["losses"] == close_to(seen["undisturbed"]["ddp"]["losses"])


def test_a_path_may_name_the_latest_step_or_an_output_dir(seen):
    assert [seen["sources"][it]["steps"] for it in ("latest_step", "other_output_dir")] == [[11], [12]]


@pytest.mark.parametrize("case", ["forgotten", "earlier_step"])
def test_a_run_is_never_overwritten(seen, case):
    refused = seen["sources"][case]
    assert refused["error"].startswith("already_exists")
    assert (refused["steps"], refused["kept"]) == ([], steps(3, 6, 9, 10))


def test_a_missing_path_is_an_error(seen):
    assert seen["sources"]["missing"]["error"].startswith("not_found")


def test_another_global_batch_needs_ignore_data_skip(seen):
    assert "a step took 12 samples and now takes 6" in seen["sources"]["other_batch"]["error"]
    assert seen["sources"]["other_batch_anew"]["steps"] == [7, 8, 9, 10]


@pytest.mark.parametrize("setting", ["save_only_model", "auto_find_batch_size", "keep_last_n", "borrow", "FSDP1"])
def test_what_cannot_be_served_is_refused_by_name(seen, setting):
    assert seen["refused"][setting].startswith("unsupported")
    assert setting in seen["refused"][setting]


def test_saves_by_epoch_beside_a_policy_and_a_local_tier_in_full(seen_in_full):
    first, second = seen_in_full["epochs"]["first"], seen_in_full["epochs"]["second"]
    assert second["steps"][0] == first["exit"][1] + 1
    assert second["losses"] == seen_in_full["undisturbed"]["ddp"]["losses"]
    assert len(second["evaluations"]) == 3
    assert set(steps(2, 4, 8, 10)) <= set(second["kept"])


def test_other_settings_resume_exactly_in_full(seen_in_full):
    for name, (whole, resumed) in seen_in_full["variants"].items():
        assert resumed["steps"] == whole["steps"][6:] != [], name
        for result in ("losses", "logits", "scale"):
            assert resumed[result] == whole[result], name
        assert whole["warnings"] == resumed["warnings"] == [], name
    assert seen_in_full["variants"]["scaler"][0]["scale"] != 65536


def test_steps_cross_between_ddp_and_fsdp_in_full(seen_in_full):
    for resumed in seen_in_full["crossed"].values():
        assert resumed["losses"] == close_to(seen_in_full["undisturbed"]["ddp"]["losses"])


def test_under_accelerate_launch_from_more_ranks_to_fewer_in_full(tmp_path):
    def accelerate(ranks):
        meeting = ["--main_process_ip=127.0.0.1", f"--main_process_port={free_port()}"]
        program = [sys.executable, "-m", "accelerate.commands.launch"]
        # --multi_gpu picks the launcher for several processes, and asks for no GPU.
        return ["env", "GLOO_SOCKET_IFNAME=lo", *program, "--multi_gpu", f"--num_processes={ranks}", *meeting]

    seen = kill_and_resume(accelerate(3), accelerate(2), tmp_path)
    for kind in KINDS:
        assert_resumed_as_undisturbed(seen, kind)


def test_sigterm_to_torchrun_saves_a_last_step_in_full(tmp_path):
    with subprocess.Popen(["timeout", "--foreground", "600", *torchrun(2), JOB, tmp_path, "endless"]) as job:
        while job.poll() is None and not (tmp_path / "endless/is_training").exists():
            time.sleep(0.1)
        job.terminate()
    run_folder = tmp_path / "endless/_checkpoints"
    (step,) = run_folder.glob("step_*")
    assert meshckpt.verify(step)
    assert step.name in (run_folder / ".preempted").read_text()
    assert not (tmp_path / "endless.json").exists(), "the program went on after train"


def test_torchruns_own_restart_resumes_in_full(seen_in_full, tmp_path):
    # A store for each attempt: in a shared one, gloo may find the addresses of the dead ranks, and fail to start.
    meeting = ["--rdzv-backend=c10d", f"--rdzv-endpoint=127.0.0.1:{free_port()}", "--local-addr=127.0.0.1"]
    launcher = ["env", "TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1", *torchrun(2, "--max-restarts=1", *meeting)]
    resumed = run(launcher, tmp_path, "restarted")["restarted"]
    assert resumed["steps"][0] in (6, 7)
    assert resumed["losses"] == seen_in_full["undisturbed"]["fsdp"]["losses"]


def test_a_plain_process_trains_a_plain_module_in_full(tmp_path):
    program = Path(__file__).with_name("transformers_alone.py")
    subprocess.run([sys.executable, program, tmp_path], check=True, timeout=600)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("transformers.__version__ = '6.0.0'", "this is version 6.0.0"),
        ("del transformers.Trainer._load_rng_state", "has changed Trainer._load_rng_state"),
        ("transformers.Trainer._save = lambda self, folder: None", "has changed Trainer._save"),
    ],
)
def test_a_release_that_cannot_be_served_fails_on_import_in_full(change, cause):
    """`change` makes the installed transformers a double of such a release."""
    lines = ["from transformers import Trainer", "import transformers", change]
    program = "; ".join([*lines, "import meshckpt.integrations.transformers"])
    job = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=600)
    assert cause in job.stderr.splitlines()[-1]


def test_the_example_in_full(tmp_path):
    from huggingface_hub import snapshot_download

    files = ["*.safetensors", "config.json", "tokenizer*.json"]
    model = os.environ.get("MESHCKPT_DISTILGPT2") or snapshot_download("distilbert/distilgpt2", allow_patterns=files)
    with tempfile.TemporaryDirectory(dir=tmp_path) as work:  # pytest would keep its gigabytes
        subprocess.run([sys.executable, EXAMPLE / "check.py", model, work], check=True)
