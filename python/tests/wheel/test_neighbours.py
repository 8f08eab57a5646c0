"""The bundled libraries share a process with h5py's HDF5, with torch's libraries, and with Python's OpenSSL."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from loading import BUNDLED, is_ours

PROGRAM = """
import ctypes, pathlib
ctypes.CDLL(pathlib.Path(meshckpt.__file__).with_name("libmeshckpt_ucx.so"))
weights = torch.arange(12.0)
with h5py.File("plain.h5", "w") as open_meanwhile:
    meshckpt.save("saved", {"weights": weights})
    assert meshckpt.verify("saved")
    with h5py.File("saved/state.h5") as saved:
        open_meanwhile["doubled"] = saved["state/weights"][...] * 2
assert meshckpt.open("plain.h5")["doubled"][...].tolist() == (weights * 2).tolist()
ssl.create_default_context()
"""
BINDING = re.compile(r"binding file (\S+) \[0\] to (\S+) \[0\]: normal symbol `(\w+)'")
# All C++ code in a process shares the standard library's templates, in any build.
STANDARD_CXX = re.compile(r"_Z[A-Z]*(S[a-z]|9__gnu_cxx|n[aw]m|d[al]Pv)")


def bindings_in(folder):
    """By the file that wants them and the file that gave them, the symbols in the loader's logs."""
    bindings = {}
    for log in folder.glob("bindings.*"):
        for user, provider, symbol in BINDING.findall(log.read_text()):
            if not STANDARD_CXX.match(symbol):
                bindings.setdefault((user, provider), []).append(symbol)
    return {(Path(user).resolve(), Path(provider).resolve()): it for (user, provider), it in bindings.items()}


@pytest.mark.parametrize("order", ["meshckpt, h5py, ssl, torch", "torch, ssl, h5py, meshckpt"])
def test_each_package_keeps_to_its_own_libraries(tmp_path, order):
    environment = os.environ | {"LD_DEBUG": "bindings", "LD_DEBUG_OUTPUT": str(tmp_path / "bindings")}
    program = [sys.executable, "-c", f"import {order}{PROGRAM}"]
    subprocess.run(program, cwd=tmp_path, env=environment, timeout=600, check=True)

    bindings = bindings_in(tmp_path)
    ours = {it for (_, provider), symbols in bindings.items() if provider.is_relative_to(BUNDLED) for it in symbols}
    assert {"H5Fcreate", "ucp_init_version"} <= ours
    for (user, provider), symbols in bindings.items():
        if is_ours(provider):
            assert is_ours(user), f"{user} takes {symbols} from {provider}"
        elif is_ours(user):
            from_a_package = provider.is_relative_to(BUNDLED.parent)
            assert not from_a_package, f"{user} takes {symbols} from {provider}"
