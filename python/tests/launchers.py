"""The command lines that start a test's job on this machine."""

import os
import socket
import sys

JOBS_USE_TORCHRUN = os.environ.get("MESHCKPT_TEST_LAUNCHER") == "torchrun"
"""Whether the tests in jobs/ that name no launcher take torchrun, and not mpirun."""


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def torchrun(ranks, *options):
    meeting = ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    program = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
    return ["env", "GLOO_SOCKET_IFNAME=lo", *program, *meeting, *options]


def mpirun(ranks):
    return ["env", "GLOO_SOCKET_IFNAME=lo", "MASTER_ADDR=127.0.0.1", "mpiexec", "-n", str(ranks), sys.executable]


def launch(ranks):
    """torchrun, unless MESHCKPT_TEST_LAUNCHER is "mpirun". A program's path and its arguments follow."""
    return mpirun(ranks) if os.environ.get("MESHCKPT_TEST_LAUNCHER") == "mpirun" else torchrun(ranks)
