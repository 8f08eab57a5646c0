"""The rule of conftest.py: no test goes unrun in CI without anybody noticing."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

IN_THE_BODY = "def test_it(): pytest.skip('no disk')"
BY_A_MARK = "@pytest.mark.skip(reason='no disk')\ndef test_it(): pass"
WHOLE_FILE = "pytest.skip('no disk', allow_module_level=True)"


@pytest.mark.parametrize(
    ("test", "ci", "passes"),
    [
        pytest.param(IN_THE_BODY, "", True, id="outside CI"),
        pytest.param(IN_THE_BODY, "1", False, id="in the body"),
        pytest.param(BY_A_MARK, "1", False, id="by a mark"),
        pytest.param(WHOLE_FILE, "1", False, id="a whole file"),
    ],
)
def test_a_skip_gives_its_reason_and_fails_in_ci(tmp_path: Path, test: str, ci: str, passes: bool):
    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (tmp_path / "test_it.py").write_text(f"import pytest\n{test}\n")
    command = [sys.executable, "-m", "pytest", "-rs"]
    run = subprocess.run(command, cwd=tmp_path, env=os.environ | {"MESHCKPT_CI": ci}, capture_output=True, text=True)
    assert "no disk" in run.stdout
    assert (run.returncode == 0, "MESHCKPT_CI is set" in run.stdout) == (passes, not passes)
