"""Entries that a restore would put into the same memory, as those of tied weights are."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._frameworks import HostArray
from .._objects.arrays import from_host, raw_bytes, to_host


class Tie:
    """One entry's tie to `leader`, the entry that fills the memory. If it is stored too, it is read aside."""

    def __init__(self, leader: str, is_stored: bool) -> None:
        self.leader = leader
        self.is_stored = is_stored
        self._aside: Any = None

    def target(self, local: Any) -> Any:
        """What to read it into, if anything. That is in host memory, since a GPU may have none to spare."""
        if self.is_stored:
            host = _on_host(local)
            self._aside = from_host(host._replace(array=host.array.copy(), detail=""), None, False)
        return self._aside

    def agrees_with(self, local: Any) -> bool:
        if not self.is_stored:
            return True
        return np.array_equal(raw_bytes(_on_host(local).array), raw_bytes(_on_host(self._aside).array))

    def own_array(self, like: Any) -> Any:
        return from_host(_on_host(self._aside), like, False)

    def warning(self, name: str) -> str:
        return (
            f"{self.leader} and {name} share their memory, but are stored with different values. Both now have those "
            f"of {self.leader}. To restore each, untie them first"
        )


def _on_host(array: Any) -> HostArray:
    host = to_host(array)
    assert host is not None
    return host
