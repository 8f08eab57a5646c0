"""scripts/suites/trainer-formats runs each write_*.py on two ranks, and then these tests on three."""

import os
import subprocess
import sys

import pytest
import torch
from tiny_job import join_ranks


@pytest.fixture(scope="session", autouse=True)
def process_group(world, workspace):
    join_ranks(workspace)
    yield
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="session")
def written(workspace):
    return workspace / "written"


@pytest.fixture(params=["as written", "imported"])
def source(request, world, path):
    """Gives the path to restore from: a trainer's checkpoint itself, or what `import` has made of it."""

    def run_import(original):
        if world.rank == 0:
            path.mkdir(parents=True, exist_ok=True)
            command = [sys.executable, "-m", "meshckpt", "import", original, path / original.name]
            subprocess.run(command, check=True, env=without_launcher())

    def imported(original):
        world.together("import", lambda: run_import(original))
        return path / original.name

    return imported if request.param == "imported" else lambda original: original


def without_launcher():
    """Otherwise the command would take itself for a rank of this job."""
    return {key: it for key, it in os.environ.items() if not key.startswith(("OMPI_", "PMIX_", "PRTE_"))}
