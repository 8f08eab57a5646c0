import os
import subprocess
import sys
from pathlib import Path

import pytest

FOLDER = Path(os.environ.get("MESHCKPT_CUDA_DOUBLE", "unset"))


def test_cuda_arrays_reach_the_engine_as_device_memory(tmp_path):
    runtime = next(FOLDER.glob("libcudart.so.*"), None)
    if runtime is None:
        pytest.skip("the test double of CUDA is not built: run scripts/test first, with the CUDA toolkit")
    command = ["mpiexec", "-n", "2", sys.executable, Path(__file__).with_name("emulated_cuda_job.py"), runtime]
    libraries = os.pathsep.join(filter(None, [str(FOLDER), os.environ.get("LD_LIBRARY_PATH")]))
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"LD_LIBRARY_PATH": libraries}, timeout=120, check=True)
