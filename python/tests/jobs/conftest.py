import os
import subprocess
import sys
import textwrap

import pytest

from launchers import JOBS_USE_TORCHRUN, torchrun

START = """
import os, signal, sys, threading, time
import numpy as np
import meshckpt
"""


@pytest.fixture
def start(tmp_path):
    """Starts a program in `tmp_path`, by default on two ranks. Its output goes to the file `log`."""
    jobs = []

    def start(program, launcher=None, **environment):
        first_lines = START
        if launcher is None and JOBS_USE_TORCHRUN:
            launcher, first_lines = torchrun(2), START + "meshckpt.torch.init_process_group('gloo')\n"
        command = [*(launcher or ("mpiexec", "-n", "2", sys.executable)), "job.py"]
        if not jobs or jobs[-1].poll() is not None:
            (tmp_path / "job.py").write_text(first_lines + textwrap.dedent(program))
        with (tmp_path / "log").open("a") as log:
            jobs.append(subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log, env=os.environ | environment))
        return jobs[-1]

    yield start
    for job in jobs:
        job.terminate()
        job.wait()
    print((tmp_path / "log").read_text())
