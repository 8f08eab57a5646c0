import ast
import importlib.resources
import pickle
import subprocess
import sys
from pathlib import Path

import meshckpt
from checks import pattern


def test_the_stub_lists_what_the_extension_has():
    package = importlib.resources.files("meshckpt")
    assert (package / "py.typed").is_file()

    def public(names):
        return {name for name in names if not name.startswith("_")} - {"StackingFields"}

    def declared(body):
        return public(it.target.id if isinstance(it, ast.AnnAssign) else getattr(it, "name", "_") for it in body)

    stub = ast.parse((package / "_core.pyi").read_text()).body
    assert declared(stub) == public(vars(meshckpt._core))
    for node in (it for it in stub if isinstance(it, ast.ClassDef) and public([it.name])):
        assert declared(node.body) == public(vars(getattr(meshckpt._core, node.name)))


def test_the_command_comes_with_the_package(tmp_path):
    meshckpt.save(tmp_path / "c", {"model": {"w": pattern((3, 4))}})
    script = Path(sys.executable).with_name("meshckpt")
    command = [script] if script.exists() else [sys.executable, "-m", "meshckpt"]
    shown = subprocess.run([*command, "show", "c"], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "model/w" in shown.stdout
    version = subprocess.check_output([*command, "--version"], text=True)
    assert all(it in version for it in (meshckpt.cuda_version(), meshckpt.nccl_version()) if it)
    assert subprocess.run([*command, "show", "nothing"], cwd=tmp_path, capture_output=True).returncode == 2


def test_reading_needs_neither_mpi_nor_a_framework(tmp_path):
    meshckpt.save(tmp_path / "c", {"w": pattern(4)})
    program = "import sys, meshckpt; print(meshckpt.open('c')['w'][3], meshckpt._core.mpi_is_started(), *sys.modules)"
    words = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, text=True).split()
    assert words[:2] == ["3.0", "False"]
    assert not {"torch", "jax", "mpi4py"} & set(words)


def test_an_error_can_cross_to_another_process():
    error = pickle.loads(pickle.dumps(meshckpt.Error("io", "gone", "a/b", 3, "save c")))
    assert (error.code, str(error)) == ("io", "cannot save c: a/b: gone (on rank 3)")
