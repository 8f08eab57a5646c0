"""What the core asks of a framework such as PyTorch, and the one registry of the plug-ins that answer.

The plug-in for NAME is `FRAMEWORK` in NAME/_framework.py. It imports the core, which reaches it only through here.
meshckpt never imports a framework that the program has not, except to make an array that was stored as that one's.
"""

from __future__ import annotations

import functools
import importlib
import math
import sys
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from . import _core

NAMES = ("torch", "jax")


class HostArray(NamedTuple):
    """A copy of an array, and what is needed to make its like again."""

    library: str
    array: NDArray[Any]
    detail: str = ""
    dtype: str = ""
    """Its name, if `array` cannot have it."""


class Span(NamedTuple):
    """The addresses between which an array's elements lie."""

    begin: int
    end: int
    nbytes: int
    """Less than the distance if there are gaps."""

    @staticmethod
    def of(address: int, shape: Sequence[int], strides: Iterable[int], width: int) -> Span | None:
        """`strides` are in bytes. None without elements."""
        reach = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
        begin, end = address + sum(it for it in reach if it < 0), address + sum(it for it in reach if it > 0) + width
        return None if 0 in shape else Span(begin, end, math.prod(shape) * width)


class Branch(NamedTuple):
    """A container, one level deep."""

    keys: Sequence[Any]
    children: Sequence[Any]
    rebuild: Callable[[list[Any], bool], Any]
    """Gives the container with these children in place of its own: itself, if that is asked for and it can change."""
    has_code: bool = False
    """Whether it is an object whose fields may be functions. Those are no data, and stay as the caller has them."""


class Job(NamedTuple):
    """Processes that a framework has brought together, and the store through which they met."""

    framework: str
    rank: int
    size: int
    identity: object
    """The same object for as long as they are the same processes. It is referred to weakly."""
    put: Callable[[str, str], object]
    get: Callable[[str], str | None]
    """Does not wait for the key."""
    store_host: Callable[[], str | None]


class Framework:
    """Each function that takes any object gives None for one that is not this framework's.

    A plug-in whose objects need nodes of their own in the walk over a state is also a `NodeMaker` (_state/parser.py).
    """

    name: str
    wrappers: tuple[str, ...] = ()
    """What a wrapper around a part of a model adds to its dotted keys."""

    def branch(self, obj: Any) -> Branch | None:
        return None

    def borrow(self, array: Any, dtype: str | None) -> _core.Borrowed | None:
        """The memory of an array that lies wholly in this process."""
        raise NotImplementedError

    def to_host(self, array: Any) -> HostArray | None:
        raise NotImplementedError

    def from_host(self, stored: HostArray, like: Any, in_place: bool) -> Any:
        """The array that `to_host` was given, placed as `like` is. With `in_place`, `like` itself if it can hold it."""
        raise NotImplementedError

    def memory_of(self, array: Any) -> Hashable | None:
        return None

    def span_of(self, array: Any) -> Span | None:
        """For an array that has a `memory_of`."""
        return None

    def is_placement(self, obj: Any) -> bool:
        """Whether it says where arrays are, which is for each job to decide."""
        return False

    def setting_of(self, obj: Any) -> tuple[str, str] | None:
        """For a dtype, a device or the like: which of these it is, and its name."""
        raise NotImplementedError

    def setting(self, what: str, name: str) -> Any:
        """The reverse of `setting_of`."""
        raise NotImplementedError

    def job(self) -> Job | None:
        """All of its processes, if it has brought them together."""
        raise NotImplementedError

    def job_of(self, comm: Any) -> Job | None:
        """The processes of one of its own communicators."""
        return None


@functools.cache
def framework_named(name: str) -> Framework:
    return importlib.import_module(f"{__package__}.{name}._framework").FRAMEWORK


def frameworks() -> list[Framework]:
    return [framework_named(name) for name in NAMES if sys.modules.get(name)]
