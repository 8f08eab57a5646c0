"""Other libraries' checkpoints. The C++ library recognises one, and calls this. See contents.py for a format's part."""

from __future__ import annotations

import dataclasses
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from .. import _core
from .._geometry import Box
from .._reader import STRUCTURE
from .contents import Files, Unread, reading
from .entries import Entries

_ReadBox = Callable[[str, bytes, Sequence[int], Sequence[int], memoryview, Files], None]


def list_entries(format: str, path: Path, files: Files) -> tuple[list[Any], dict[str, bytes], list[str], Any]:
    """The tensors, the encoded values, the names of what is skipped, and the metrics."""
    module = _module(format)

    def read_whole(tensor: Unread) -> bytes:
        out = np.empty(tensor.shape, f"V{_core.dtype_width(tensor.dtype)}")
        if out.size:
            module.Tensors().read(tensor.place, [0] * out.ndim, out, files)
        return out.tobytes()

    with reading(path):
        contents = module.contents(path, files)
        entries = Entries(contents, read_whole)
        tensors: list[Any] = []
        for name, tensor in sorted(entries.tensors.items()):
            if isinstance(tensor, Unread):
                place = _core.encode_value((tensor.place,))
            else:
                place = _core.encode_value((tensor.shape, tensor.tobytes()))
                tensor = Unread(tensor.shape, tensor.dtype.name, None)
            if not tensors and entries.structure:
                tensor = dataclasses.replace(tensor, annotations={**tensor.annotations, STRUCTURE: entries.structure})
            tensors.append((name, tensor.shape, tensor.dtype, tensor.annotations, place))
        return (
            tensors,
            entries.values,
            [it.encode(errors="replace").decode() for it in entries.skipped],
            contents.metrics,
        )


def box_reader(format: str) -> _ReadBox:
    tensors = _module(format).Tensors()

    def read(
        name: str, place: bytes, start: Sequence[int], shape: Sequence[int], out: memoryview, files: Files
    ) -> None:
        box = np.ndarray(shape, f"V{len(out) // int(np.prod(shape))}", out)
        with reading(name):
            match _core.decode_value(place):
                case (whole_shape, bytes(data)):  # an array that came with the listing
                    box[...] = np.ndarray(whole_shape, box.dtype, data)[Box(start, shape).index]
                case (stored,):
                    tensors.read(stored, start, box, files)

    return read


def dcp_writer() -> ModuleType:
    return _module("dcp_export")


def _module(name: str) -> ModuleType:
    return importlib.import_module(f"{__package__}.{name}")
