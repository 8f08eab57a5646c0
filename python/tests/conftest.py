"""single/ runs in one plain process, and jobs/ starts programs of its own. four_ranks/, resumed/ and three_ranks/ run
under mpirun, in that order: the later ones restore what the first saved. torch_device/, on four ranks, and
jax_device/ are the GPU bundle's: they put their arrays on MESHCKPT_TEST_DEVICE, "cpu" or "cuda".

The tests of several ranks run under torchrun too, where UCX takes the place of MPI.

Under mpirun a rank stops at its first failure and exits without MPI_Finalize, so the launcher ends the others.

A test that cannot run on this machine skips, with the reason. Where MESHCKPT_CI is not empty, a skip is a failure.
"""

import gc
import os
import re
from pathlib import Path

import pytest

import meshckpt

DEVICE = os.environ.get("MESHCKPT_TEST_DEVICE", "cpu")
os.environ["JAX_PLATFORMS"] = DEVICE
UNDER_TORCHRUN = "TORCHELASTIC_RUN_ID" in os.environ


def pytest_configure(config):
    if UNDER_TORCHRUN or int(os.environ.get("OMPI_COMM_WORLD_SIZE", "1")) > 1:
        config.option.maxfail = 1


def fail_if_skipped_in_ci(report: pytest.TestReport | pytest.CollectReport) -> None:
    if os.environ.get("MESHCKPT_CI") and report.skipped and not hasattr(report, "wasxfail"):
        *_, reason = report.longrepr
        report.outcome = "failed"
        report.longrepr = f"{reason}\nMESHCKPT_CI is set, so a test that cannot run is a failure"


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    report = yield
    fail_if_skipped_in_ci(report)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    """A whole file skips here, as with `pytest.importorskip` at its top."""
    report = yield
    fail_if_skipped_in_ci(report)
    return report


@pytest.fixture(scope="session")
def world():
    if UNDER_TORCHRUN:
        meshckpt.torch.init_process_group("gloo")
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


@pytest.fixture
def no_garbage_collection():
    gc.disable()
    yield
    gc.enable()


@pytest.fixture(scope="session")
def device():
    return DEVICE


@pytest.fixture(scope="session")
def process_group(world):
    import torch

    if DEVICE == "cuda" and torch.cuda.device_count() < world.size:
        # NCCL takes ranks on one GPU if it believes that they are on different hosts.
        os.environ.update(
            NCCL_HOSTID=f"rank-{world.rank}", NCCL_NET="Socket", NCCL_P2P_DISABLE="1", NCCL_SHM_DISABLE="1"
        )
    if not UNDER_TORCHRUN:
        meshckpt.torch.init_process_group("gloo" if DEVICE == "cpu" else None)
    yield
    torch.distributed.destroy_process_group()


@pytest.fixture(scope="session")
def first(world):
    """By their number, the mesh of the first few ranks, and None on the others."""
    counts = range(1, world.size + 1)
    if UNDER_TORCHRUN:
        import torch

        comms = {count: torch.distributed.new_group(list(range(count))) for count in counts}
    else:
        from mpi4py import MPI

        comms = {count: MPI.COMM_WORLD.Split(world.rank < count) for count in counts}
    return {count: meshckpt.Mesh(comm=it, deadline=300) if world.rank < count else None for count, it in comms.items()}
