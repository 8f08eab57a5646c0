import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest


def losses_of(library, ranks, folder):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    job = [sys.executable, Path(__file__).with_name("optax_job.py"), library, address]
    subprocess.run(["mpiexec", "--timeout", "240", "-n", str(ranks), *job], cwd=folder, env=os.environ, check=True)
    return json.loads((folder / f"{library}.json").read_text())


def test_an_optax_run_that_orbax_saved_resumes_on_another_mesh(tmp_path):
    undisturbed = losses_of("orbax", 2, tmp_path)
    assert len(list(tmp_path.glob("run/3/default/ocdbt.process_*"))) == 2
    # Another mesh sums in another order.
    assert losses_of("meshckpt", 3, tmp_path) == pytest.approx({it: undisturbed[it] for it in "456"}, rel=1e-5)
