"""Two jobs of megatron_job.py hold all the runs, and make more checks of their own."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import meshckpt
from checks import flip_byte_of
from launchers import launch


def run_job(folder, ranks, task):
    command = ["timeout", "900", *launch(ranks), Path(__file__).with_name("megatron_job.py"), task]
    job = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    return job.returncode, job.stdout[-2000:] + job.stderr[-12000:]


def committed_steps(run):
    return sorted(run.glob("step_" + "[0-9]" * 8))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("megatron")
    status, output = run_job(folder, 2, "on_two_ranks")
    assert status not in (0, 124), output
    assert len(committed_steps(folder / "killed")) in (2, 3), output
    shutil.copytree(folder / "killed", folder / "survived")
    shutil.copytree(folder / "killed", folder / "damaged")
    newest = committed_steps(folder / "damaged")[-1]
    flip_byte_of(newest, meshckpt.open(newest)["output_layer.weight"][0].tobytes())
    status, output = run_job(folder, 3, "on_three_ranks")
    assert status == 0, output
    return folder


def first_and_last_step(folder, name):
    return tuple(json.loads((folder / f"{name}.json").read_text()))


def assert_ends_as_undisturbed(folder, name, first_step):
    assert first_and_last_step(folder, name) == (first_step, 8)
    torch.testing.assert_close(*(torch.load(folder / f"{it}.pt") for it in (name, "undisturbed")), rtol=1e-5, atol=1e-7)


def test_a_killed_job_resumes_with_another_tensor_parallel_size(folder):
    assert not (folder / "killed.json").exists()
    assert_ends_as_undisturbed(folder, "after_killed", 2 * len(committed_steps(folder / "survived")))


def test_a_damaged_step_gives_way_to_the_one_before(folder):
    assert_ends_as_undisturbed(folder, "after_damaged", 2 * len(committed_steps(folder / "survived")) - 2)


@pytest.mark.parametrize("parallelism", ["pipeline", "data"])
def test_a_preempted_job_stops_and_resumes_with_other_parallelism(folder, parallelism):
    _, stopped = first_and_last_step(folder, parallelism)
    assert stopped == 3
    assert_ends_as_undisturbed(folder, f"after_{parallelism}", stopped)


def test_another_version_is_refused_on_import():
    code = (
        "import sys; sys.modules['tensorflow'] = None; import megatron.core; megatron.core.__version__ = '0.12.3';"
        "import meshckpt.integrations.megatron"
    )
    job = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=300)
    assert "meshckpt serves megatron-core>=0.13" in job.stderr
