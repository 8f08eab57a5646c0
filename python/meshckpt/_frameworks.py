"""What a framework adds to the walk over a state. meshckpt never imports a framework that the program has not."""

from __future__ import annotations

import functools
import importlib
import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import _core
    from ._objects.arrays import HostArray
    from ._objects.containers import Branch
    from ._state.nodes import Node
    from ._state.parser import Parser


class Framework:
    """Each function but `from_host` gives None for an object that is not this framework's."""

    def node(self, obj: Any, name: str, parser: Parser) -> Node | None:
        """For objects that need more than a plain array, a container or a stateful object gets."""
        return None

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

    def process_count(self) -> tuple[str, int, str] | None:
        """Who counts, how many processes it sees in the job, and what to do if MPI sees another number."""
        raise NotImplementedError


@functools.cache
def framework_named(name: str) -> Framework:
    return importlib.import_module(f"{__package__}.{name}._framework").FRAMEWORK


NAMES = ("torch", "jax")


def frameworks() -> list[Framework]:
    return [framework_named(name) for name in NAMES if sys.modules.get(name)]
