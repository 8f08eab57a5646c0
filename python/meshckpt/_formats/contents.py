"""What the module of a format provides.

Its `contents(path, files)` runs on one rank, and reads no tensor. Its class `Tensors` then reads boxes on every rank.
"""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from .._errors import Error


class Files(Protocol):
    """The library's own access to a source's files, which notices if one is replaced or stale."""

    def add(self, path: Path, /) -> int:
        """Lists a file, and gives its number. Only within `contents`."""

    def path(self, number: int, /) -> str: ...

    def size(self, number: int, /) -> int: ...

    def read(self, number: int, offset: int, out: NDArray[np.uint8], /) -> None: ...


@dataclass(frozen=True)
class Unread:
    """A stored tensor."""

    shape: tuple[int, ...]
    dtype: str
    place: Any
    """All that `Tensors.read` needs to find it, as None, numbers, str, bytes, lists, tuples and dicts."""
    library: str = "numpy"
    """Or "torch" or "jax": what kind of array an object gets that has none in its place yet."""
    annotations: dict[str, str] = field(default_factory=dict)


class Skipped:
    """Something that has no counterpart in a checkpoint. Its name is listed in `Reader.skipped`."""


@dataclass
class Contents:
    tree: Any
    """Dicts, lists and tuples of `Unread`, `Skipped`, NumPy arrays and plain values."""
    is_flattened: bool = False
    """Whether the format has only the leaves: it turns keys into text, and loses empty containers."""
    metrics: dict[str, float] = field(default_factory=dict)


class Tensors(Protocol):
    """It serves one restore or one reader, and may keep things open until it is dropped."""

    def read(self, place: Any, start: Sequence[int], out: NDArray[Any], files: Files) -> None:
        """Fills `out` from the box at `start`. It is dense, and its dtype is raw bytes of the elements' width."""


def read_bytes(files: Files, number: int, offset: int = 0, count: int | None = None) -> bytes:
    """By default, to the end of the file."""
    size = files.size(number)
    count = size - offset if count is None else count
    if not 0 <= offset <= offset + count <= size:
        raise damaged(f"it has {size} bytes, but {count} are to be read at byte {offset}", files.path(number))
    data = np.empty(count, np.uint8)
    files.read(number, offset, data)
    return data.tobytes()


def damaged(cause: str, subject: object = "") -> Error:
    return Error("corrupt", cause, str(subject))


@contextmanager
def reading(subject: object) -> Iterator[None]:
    """A file may hold anything in any place, so whatever trips over its contents says that it is damaged."""
    try:
        yield
    except Error as error:
        raise (error if error.subject else Error(error.code, error.cause, str(subject))) from error.__cause__
    except (MemoryError, OSError):
        raise
    except Exception as raised:
        cause = f"it does not hold what its format needs ({type(raised).__name__}: {str(raised)[:200]})"
        raise damaged(cause, subject) from raised


def within(folder: Path, name: object) -> Path:
    """The path of a file that another file names. Symbolic links are followed, as in a Hugging Face cache."""
    if not isinstance(name, str) or not name or "\0" in name or Path(name).is_absolute() or ".." in Path(name).parts:
        raise damaged(f"it names the file {name!r}, which is not within its folder", folder)
    return folder / name


def optional_package(name: str, extra: str) -> ModuleType:
    try:
        return importlib.import_module(name)
    except ImportError as missing:
        raise Error("unsupported", f"it needs the package {name}: pip install 'meshckpt[{extra}]'") from missing
