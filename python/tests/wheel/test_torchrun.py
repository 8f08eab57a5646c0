"""Training under torchrun, where the bundled UCX carries the messages."""

import json
import subprocess
from pathlib import Path

import pytest
import train
from loading import is_ours, short_name

import meshckpt
from launchers import torchrun

STEPS = 10


def run_job(ranks, run, *kill_at_step):
    line = [*torchrun(ranks), train.__file__, run, str(STEPS), *map(str, kill_at_step)]
    done = subprocess.run(line, capture_output=True, text=True, timeout=600, check=False)
    assert "SIGKILL" in done.stderr if kill_at_step else done.returncode == 0, done.stdout + done.stderr
    return json.loads(run.with_suffix(".json").read_text())


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return tmp_path_factory.mktemp("training") / "run"


@pytest.fixture(scope="module")
def killed(run):
    """It dies as the save of step 6 begins, when that of step 4 has finished."""
    return run_job(2, run, 6)


def test_a_killed_job_resumes_on_another_number_of_ranks(run, killed):
    model = train.make_model()
    optimizer = train.make_optimizer(model)
    undisturbed = [train.train_one_step(model, optimizer, step).item() for step in range(1, STEPS + 1)]

    resumed = run_job(3, run)
    assert killed["start"] is None
    assert killed["losses"] == pytest.approx(undisturbed[:6], rel=1e-5)
    assert resumed["start"] in (4, 6)
    assert resumed["losses"] == pytest.approx(undisturbed[resumed["start"] :], rel=1e-5)

    last = run / f"step_{STEPS:08}"
    assert meshckpt.verify(last)
    assert meshckpt.open(last).metadata.ranks == 3
    assert meshckpt.open(last)["model/2.weight"][...] == pytest.approx(model[2].weight.detach().numpy(), abs=1e-5)


def test_the_bundled_ucx_finds_its_module(killed):
    ucx = [path for it in killed["libraries"] if (path := Path(it)).name.startswith("libuc")]
    assert sorted(map(short_name, ucx)) == ["libucm", "libucp", "libucs", "libuct", "libuct_cma"]
    assert all(map(is_ours, ucx))
