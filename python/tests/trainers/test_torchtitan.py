"""A few jobs of torchtitan_job.py hold all the runs, since a job takes longer to start than to train."""

import json
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tokenizers

import meshckpt
from checks import flip_byte_of
from launchers import launch

LAST = 8
TENSOR_PARALLEL = ["--parallelism.tensor_parallel_degree=2"]
PIPELINE = ["--parallelism.pipeline_parallel_degree=2"]
RARELY = "--checkpoint.interval=100"
WORKER = ["--dataloader.num_workers=1"]


def write_tokenizer_and_data(folder):
    words = [f"w{number}" for number in range(30)]
    vocabulary = {word: number for number, word in enumerate([*words, "<s>", "</s>"])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token="w0"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    for name in ("tokenizer", "data"):
        (folder / name).mkdir()
    tokenizer.save(str(folder / "tokenizer/tokenizer.json"))
    (folder / "tokenizer/tokenizer_config.json").write_text(json.dumps({"bos_token": "<s>", "eos_token": "</s>"}))
    draw = random.Random(0)
    texts = [" ".join(draw.choices(words, range(30), k=draw.randint(3, 20))) for _ in range(200)]
    (folder / "data/train.jsonl").write_text("".join(json.dumps({"text": it}) + "\n" for it in texts))


class Runs:
    def __init__(self, folder):
        self.folder = folder

    def run(self, name, *arguments, dump=None, config="plain", start="seed/checkpoint/step_00000000", **others):
        start = [f"--checkpoint.initial_load_path={self.folder / start}"] if start else []
        arguments = [f"--dump_folder={dump or name}", *start, *arguments]
        return {"name": name, "config": config, "arguments": arguments, **others}

    def job(self, ranks, *runs, failure=None):
        program = [Path(__file__).with_name("torchtitan_job.py"), json.dumps(runs)]
        command = ["env", f"HF_HOME={self.folder}/cache", "HF_HUB_OFFLINE=1", "timeout", "900", *launch(ranks)]
        job = subprocess.run([*command, *program], cwd=self.folder, capture_output=True, text=True)
        assert job.returncode != 124, job.stderr[-12000:]
        assert (job.returncode != 0 and re.search(failure, job.stderr)) if failure else job.returncode == 0, job.stderr

    def result(self, name, rank=0):
        return json.loads((self.folder / f"{name}.{rank}.json").read_text())

    def losses(self, name, rank=0):
        result = self.result(name, rank)
        assert "losses" in result, result["error"]
        return {int(step): loss for step, loss in result["losses"].items()}

    def steps(self, dump):
        return sorted(int(it.name[5:]) for it in (self.folder / dump / "checkpoint").glob("step_" + "[0-9]" * 8))

    def assert_goes_on(self, name, after, like="undisturbed", rank=0, until=LAST):
        expected = {step: loss for step, loss in self.losses(like).items() if after < step <= until}
        assert expected
        assert self.losses(name, rank) == pytest.approx(expected, rel=1e-5)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    runs = Runs(folder := tmp_path_factory.mktemp("torchtitan"))
    run = runs.run
    write_tokenizer_and_data(folder)
    runs.job(
        1,
        run("seed", "--checkpoint.create_seed_checkpoint", start=None),
        run("undisturbed", "--checkpoint.keep_latest_k=2", "--checkpoint.export_dtype=bfloat16"),
        run("feeds", "--checkpoint.keep_latest_k=0", "--checkpoint.enable_first_step_checkpoint", config="with_feeds"),
        run("theirs", config="with_their_manager", start=None),
        run("hf", "--checkpoint.last_save_in_hf"),
    )
    runs.job(
        2,
        run("tensor", *TENSOR_PARALLEL, RARELY, signals=[(2, "SIGTERM")]),
        run("pipeline", *PIPELINE, *WORKER, RARELY, signals=[(2, "SIGUSR1")]),
        run("data", signals=[(2, "SIGUSR1")]),
        run("killed", config="with_feeds", signals=[(7, "SIGKILL")]),
        failure="SIGKILL|signal 9",
    )
    runs.survived = runs.steps("killed")
    shutil.copytree(folder / "killed", folder / "damaged")
    newest = folder / f"damaged/checkpoint/step_{runs.survived[-1]:08}"
    flip_byte_of(newest, meshckpt.open(newest)["model/lm_head.weight"][0].tobytes())
    runs.job(
        3,
        run("resumed", dump="killed", config="with_feeds"),
        run("fell_back", dump="damaged", config="with_feeds"),
        run("other_degree", dump="data"),
        run("uneven", "--dataloader.feeds=4", config="with_feeds"),
    )
    shutil.copytree(folder / "theirs/checkpoint/step-4", folder / "switched/checkpoint/step-4")
    shutil.copytree(folder / "seed", folder / "from_seed")
    whole = "--checkpoint.no-initial_load_model_only"
    runs.job(
        1,
        run("after_tensor", dump="tensor"),
        run("other_batches", *WORKER, dump="pipeline"),
        run("after_pipeline", *WORKER, "--training.local_batch_size=1", dump="pipeline"),
        run("fewer_shares", dump="data"),
        run("new_data", "--checkpoint.exclude_from_loading=dataloader", dump="data"),
        run("switched"),
        run("from_seed", start=None),
        run("finished", dump="undisturbed"),
        run("back", "--checkpoint.load_step=4", dump="feeds", config="with_feeds"),
        run("only_load", "--checkpoint.load_step=4", "--checkpoint.load_only", dump="feeds", config="with_feeds"),
        run("branch", whole, config="with_feeds", start="feeds/checkpoint/step_00000004"),
        run("from_step", "--checkpoint.load_only", start="hf/checkpoint/step_00000008"),
        run("from_hf", "--checkpoint.initial_load_in_hf", start="hf/checkpoint/final"),
        run("from_final", start="undisturbed/checkpoint/final"),
    )
    return runs


def test_a_killed_job_resumes_on_three_ranks_with_the_same_losses(runs):
    assert not list(runs.folder.glob("killed.*.json"))
    assert runs.survived in ([2, 4], [2, 4, 6])
    runs.assert_goes_on("resumed", after=runs.survived[-1], like="feeds")


def test_a_damaged_step_gives_way_to_the_one_before(runs):
    runs.assert_goes_on("fell_back", after=runs.survived[-2], like="feeds")
    assert len(list(runs.folder.glob("damaged/checkpoint/*.damaged-*"))) == 1


@pytest.mark.parametrize("parallelism", ["tensor", "pipeline"])
def test_a_preempted_job_stops_and_resumes_with_other_parallelism(runs, parallelism):
    stopped = max(runs.losses(parallelism, rank=1))
    assert stopped == max(runs.losses(parallelism, rank=0)) == 3
    runs.assert_goes_on(parallelism, after=0, until=stopped, rank=1)
    runs.assert_goes_on(f"after_{parallelism}", after=stopped)


def test_the_stock_loader_refuses_another_data_parallel_degree_on_every_rank(runs):
    for result in (*(runs.result("other_degree", rank) for rank in range(3)), runs.result("fewer_shares")):
        assert result["code"] == "mismatch"
        assert "exclude_from_loading" in result["error"]


def test_workers_between_two_snapshots_refuse_another_batch_size(runs):
    assert "needs its batch size of 1" in runs.result("other_batches")["error"]


def test_the_data_can_start_anew(runs):
    assert list(runs.losses("new_data")) == list(range(max(runs.losses("data")) + 1, LAST + 1))


def test_feeds_that_the_ranks_cannot_share_are_refused(runs):
    assert all("cannot share 4 feeds" in runs.result("uneven", rank)["error"] for rank in range(3))


def test_the_config_says_which_steps_are_saved_and_kept(runs):
    assert runs.steps("undisturbed") == [6, 8]
    assert runs.steps("feeds") == [1, 2, 4, 6, 8]
    assert runs.steps("from_step") == []


def test_the_position_in_the_data_is_no_pickle(runs):
    position = meshckpt.open(runs.folder / "undisturbed/checkpoint/step_00000008")["dataloader/feeds_1"][0]
    assert position["loader"]["_num_yielded"] == LAST * 6


def test_a_finished_run_restarts_without_training(runs):
    assert runs.result("finished") == {"losses": {}, "tokens": runs.result("undisturbed")["tokens"]}


def test_a_run_goes_on_from_the_checkpoints_of_their_manager(runs):
    runs.assert_goes_on("switched", after=4, like="theirs")
    assert runs.steps("switched") == [6, 8]
    assert (runs.folder / "switched/checkpoint/step-4/.metadata").exists()


def test_a_seed_checkpoint_in_the_folder_starts_the_run(runs):
    runs.assert_goes_on("from_seed", after=0)


def test_an_earlier_step_loads_but_replaces_no_later_one(runs):
    assert runs.result("back")["code"] == "already_exists"
    runs.assert_goes_on("only_load", after=4, like="feeds")
    runs.assert_goes_on("branch", after=4, like="feeds")


def test_the_final_model_has_the_export_dtype(runs):
    final, step = (meshckpt.open(runs.folder / "undisturbed/checkpoint" / it) for it in ("final", "step_00000008"))
    assert [f"model/{name}" for name in final] == [name for name in step if name.startswith("model/")]
    for name, tensor in final.items():
        assert tensor.dtype_name == "bfloat16"
        np.testing.assert_array_equal(tensor[...], step[f"model/{name}"][...].astype(tensor.dtype))


def test_a_model_starts_from_a_step_a_final_model_or_a_hugging_face_folder(runs):
    assert runs.losses("from_step")[1] < runs.losses("undisturbed")[1] - 0.1
    runs.assert_goes_on("from_hf", after=0, like="from_step")
    assert runs.losses("from_final")[1] == pytest.approx(runs.losses("from_step")[1], rel=1e-2)


def test_a_rank_that_fails_alone_ends_the_job(runs):
    runs.job(2, runs.run("failing", fail_at=3), failure="this rank alone fails")


def test_another_version_is_refused_on_import():
    code = "import torchtitan; torchtitan.__version__ = '0.4.0'; import meshckpt.integrations.torchtitan"
    job = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    assert "meshckpt serves torchtitan>=0.3,<0.4" in job.stderr
