import subprocess
import sys

import numpy as np

import meshckpt
from checks import fails, flip_byte_of


def test_a_sound_checkpoint_is_ok_and_its_progress_is_told(path):
    meshckpt.save(path, {"w": np.arange(1000), "step": 3})
    told = []
    report = meshckpt.verify(path, progress=lambda done, total: told.append((done, total)))
    assert report == meshckpt.VerifyReport("checkpoint", 1, (path / "state.h5").stat().st_size, [])
    assert report
    assert report.ok
    assert (told[0], told[-1]) == ((0, 8000), (8000, 8000))


def test_damage_is_a_result_that_is_false(path):
    weights = np.arange(1000) + 7777
    meshckpt.save(path, {"w": weights, "sound": np.ones(5)})
    flip_byte_of(path, weights.tobytes())
    report = meshckpt.verify(path)
    assert not report
    assert not report.ok
    assert [(it.kind, it.name, it.code, it.faults) for it in report.damaged] == [("tensor", "w", "corrupt", 1)]


def test_what_is_no_damage_raises(path):
    with fails("not_found", "cannot verify"):
        meshckpt.verify(path)
    meshckpt.save(path, {"w": np.ones(5)})
    with fails("callback", "division") as raised:
        meshckpt.verify(path, progress=lambda done, total: 1 / 0)
    assert isinstance(raised.value.__cause__, ZeroDivisionError)


def test_it_starts_no_mpi(path):
    meshckpt.save(path, {"w": np.ones(5)})
    program = "import meshckpt, sys; assert meshckpt.verify(sys.argv[1]); assert not meshckpt._core.mpi_is_started()"
    subprocess.run([sys.executable, "-c", program, path], check=True)
