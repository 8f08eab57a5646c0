"""Chooses the C++ runtime, before the extension loads.

A process has one libstdc++: the first that is loaded. The extension would take the system's, which may be too old for
the packages of a conda environment that are imported after it. The newer of the two serves both.
"""

from __future__ import annotations

import ctypes
import re
import sys
from pathlib import Path


def _release(file_name: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", file_name)]


def _load_if_newer(runtime: Path) -> None:
    if runtime.exists() and not _is_loaded():
        built_with = (Path(__file__).parents[1] / "cxx_runtime.txt").read_text()
        if _release(runtime.resolve().name) > _release(built_with):
            ctypes.CDLL(str(runtime))


def _is_loaded() -> bool:
    return b"/libstdc++.so" in Path("/proc/self/maps").read_bytes()


_load_if_newer(Path(sys.base_prefix, "lib", "libstdc++.so.6"))
