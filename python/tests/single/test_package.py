import ast
import importlib.resources
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import meshckpt
from checks import fails, pattern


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


@pytest.mark.parametrize(("release", "is_taken"), [("6.0.999", True), ("6.0.1", False)])
def test_a_newer_cxx_runtime_of_the_environment_is_loaded_for_what_is_imported_later(tmp_path, release, is_taken):
    """A copy of the system's runtime is the test double for that of a conda environment."""
    loaded = next(it for it in Path("/proc/self/maps").read_text().split() if "/libstdc++.so" in it)
    (tmp_path / "lib").mkdir()
    double = shutil.copy(loaded, tmp_path / "lib" / f"libstdc++.so.{release}")
    (tmp_path / "lib" / "libstdc++.so.6").symlink_to(double)
    program = "import sys; sys.base_prefix = sys.argv[1]; import meshckpt; print(open('/proc/self/maps').read())"
    maps = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert {it for it in maps.split() if "/libstdc++.so" in it} == {str(double) if is_taken else loaded}


@pytest.mark.parametrize("order", ["meshckpt, torch, jax", "jax, torch, meshckpt"])
def test_imports_work_in_either_order(tmp_path, order):
    program = f"import {order}; meshckpt.save('c', [torch.ones(1), jax.numpy.ones(1)])"
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert len(meshckpt.open(tmp_path / "c")) == 2


def test_errors_use_pythons_names(tmp_path):
    meshckpt.save(tmp_path / "c", {"w": pattern(4)})
    with fails("invalid_argument", 'unknown axis "model"', "mesh= was left out"):
        meshckpt.save(tmp_path / "d", {"w": meshckpt.Tensor.sharded(pattern(4), [4], "model")})
    with fails("mismatch", 'validation="exact_up_to_dtype"'):
        meshckpt.restore(tmp_path / "c", {"w": pattern(4, "int8")})
    with fails("invalid_argument", 'readers="first_group" needs'):
        meshckpt.restore(tmp_path / "c", {"w": pattern(4)}, readers="first_group")
    with fails("invalid_argument", "background=True"):
        meshckpt.Checkpointer(tmp_path / "run", background=False, borrow=True)
