"""One process, with nothing installed but the wheel and what it requires."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import meshckpt

STORED_RUN = Path(__file__).parents[3] / "mpi_tests/compatibility/run_1"
STORED_STEP = STORED_RUN / "step_00000042"


def expected_bytes(name, count):
    """As mpi_tests/compatibility/format_1.cpp filled the tensor."""
    mask = 1 if name == "dtypes/bool" else 255
    return bytes((at * 37 % 251 + len(name.encode())) & mask for at in range(count))


def command(*arguments, status=0, **variables):
    """Runs the program that pip has installed, and returns its report."""
    line = ["meshckpt", *arguments, "--json"]
    done = subprocess.run(line, capture_output=True, text=True, env=os.environ | variables, timeout=60, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def test_it_reads_a_run_that_the_first_release_saved_under_mpi():
    stored = meshckpt.open(STORED_STEP)
    assert (stored.metadata.step, stored.metadata.ranks) == (42, 2)
    filled = set(stored.tensors) - {"narrowed", "stack"}
    assert len(filled) == 31
    for name in filled:
        assert stored[name][...].tobytes() == expected_bytes(name, stored[name].nbytes), name
    assert stored["narrowed"][...].tolist() == [1.5, -3.0]
    assert stored["text"] == "naïve"
    assert meshckpt.verify(STORED_STEP)


def test_it_restores_that_run():
    state = {"blocks": np.full((40, 32), -1, np.int32), "real": 0.0}
    with meshckpt.Checkpointer(STORED_RUN, read_only=True) as checkpointer:
        step, state = checkpointer.restore(state, validation="contains_state")
    assert (step, state["real"]) == (42, 0.1)
    assert state["blocks"].tobytes() == expected_bytes("blocks", 40 * 32 * 4)


def test_it_saves_and_resumes(tmp_path):
    weights = np.arange(1 << 20, dtype=np.float32)
    with meshckpt.Checkpointer(tmp_path) as checkpointer:
        for step in (1, 2):
            checkpointer.save(step, {"weights": weights * step})
    with meshckpt.Checkpointer(tmp_path) as checkpointer:
        step, state = checkpointer.restore({"weights": np.full_like(weights, -1)})
    assert step == 2
    np.testing.assert_array_equal(state["weights"], weights * 2)


def test_a_save_that_asks_for_mpi_io_is_written_directly(tmp_path):
    assert meshckpt.save(tmp_path / "saved", {"weights": np.arange(4)}, writer="collective").writer == "direct"
    assert meshckpt.open(tmp_path / "saved")["weights"][...].tolist() == [0, 1, 2, 3]


def test_the_command_inspects():
    assert [(it["step"], it["status"]) for it in command("ls", STORED_RUN)["steps"]] == [(42, "ok")]
    assert command("latest", STORED_RUN)["path"] == str(STORED_STEP)
    (tensor,) = command("show", STORED_RUN, "narrowed", "--stats")["tensors"]
    assert (tensor["dtype"], tensor["stats"]["min"], tensor["stats"]["max"]) == ("bfloat16", -3, 1.5)


def test_the_command_verifies(tmp_path):
    assert command("verify", STORED_RUN)["ok"]
    copy = shutil.copytree(STORED_STEP, tmp_path / "copy")
    start = expected_bytes("stage", 512)
    for file in copy.iterdir():
        file.write_bytes(file.read_bytes().replace(start, start[::-1]))
    assert "stage" in [it["name"] for it in command("verify", copy, status=1)["damaged"]]


def test_the_command_exports_imports_and_compares(tmp_path):
    exported, imported = tmp_path / "some.safetensors", tmp_path / "imported"
    assert command("export", STORED_RUN, exported, "--only", "blocks", "--only", "stage")["tensors"] == 2
    command("import", exported, imported)
    assert meshckpt.open(imported)["stage"][...].tobytes() == expected_bytes("stage", 6 * 900)
    assert command("diff", exported, imported)["equal"]
    assert {it["kind"] for it in command("diff", STORED_RUN, imported, status=1)["differences"]} == {"only_in_a"}


def test_the_command_deletes_old_steps(tmp_path):
    for step in (1, 2, 3):
        meshckpt.save(tmp_path / f"step_{step:08}", {"weights": np.zeros(4)}, step=step)
    command("gc", tmp_path, "--keep-last-n", "1")
    assert [it["step"] for it in command("ls", tmp_path)["steps"]] == [3]


# There is no MPI here, so the variables of Open MPI's and MPICH's launchers are their doubles.
LAUNCHER_DOUBLES = [{"OMPI_COMM_WORLD_SIZE": "2", "OMPI_COMM_WORLD_RANK": "0"}, {"PMI_SIZE": "2", "PMI_RANK": "0"}]


@pytest.mark.parametrize("variables", LAUNCHER_DOUBLES)
def test_a_rank_of_mpirun_is_refused_before_it_writes(tmp_path, variables):
    program = [sys.executable, "-c", "import meshckpt; meshckpt.save('saved', {'step': 1})"]
    environment = os.environ | variables
    done = subprocess.run(program, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert "self-contained" in done.stderr.splitlines()[-1]
    error = command("import", STORED_RUN, tmp_path / "imported", status=2, **variables)["error"]
    assert "self-contained" in error["message"]
    assert list(tmp_path.iterdir()) == []
