"""single/ runs in one plain process, and jobs/ starts programs of its own. four_ranks/, resumed/ and three_ranks/ run
under mpirun, in that order: the later ones restore what the first saved.

Under mpirun a rank stops at its first failure and exits without MPI_Finalize, so the launcher ends the others.
"""

import os
import re
from pathlib import Path

import pytest

import meshckpt

os.environ["JAX_PLATFORMS"] = "cpu"


def pytest_configure(config):
    if int(os.environ.get("OMPI_COMM_WORLD_SIZE", "1")) > 1:
        config.option.maxfail = 1


@pytest.fixture(scope="session")
def world():
    return meshckpt.Mesh(deadline=300)


@pytest.fixture(scope="session")
def workspace():
    """A folder that all ranks see, and in which one launch leaves checkpoints for the next."""
    if "MESHCKPT_TEST_DIR" not in os.environ:
        pytest.fail("set MESHCKPT_TEST_DIR to an empty folder, or run scripts/test python")
    return Path(os.environ["MESHCKPT_TEST_DIR"])


@pytest.fixture
def path(request, workspace, world):
    """The same unused path on all ranks."""
    return workspace / f"{world.size}-ranks" / re.sub(r"\W+", "_", request.node.nodeid)


@pytest.fixture(scope="session")
def process_group():
    import torch

    meshckpt.torch.init_process_group("gloo")
    yield
    torch.distributed.destroy_process_group()
