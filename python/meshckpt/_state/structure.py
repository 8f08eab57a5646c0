"""What the names of a checkpoint's entries do not say about the state that they came from.

It is kept as one annotation of one tensor, where a reader that does not know it is not disturbed by it. Only a
checkpoint without tensors has it as a value.
"""

from __future__ import annotations

import base64
import zlib
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

from .. import _core
from .._objects.containers import branch_of, is_record, registered_branch
from .._objects.unpacking import Unpacker
from .._objects.values import pack


@dataclass
class Structure:
    """Each dict goes by the name of a part of the state. All that is in them is packed."""

    shells: dict[str, Any] = field(default_factory=dict)
    """A container without its contents. None is there for a dict that the names describe."""
    keys: dict[str, dict[str, Any]] = field(default_factory=dict)
    """A container's keys, by their text in the names."""
    leaves: dict[str, Any] = field(default_factory=dict)
    """How to make an array, or the like, that a fresh job may lack: its library, then what that needs to know."""
    classes: dict[str, str] = field(default_factory=dict)
    """The class of an optimizer's slot that only the optimizer can make."""
    split: dict[str, None] = field(default_factory=dict)
    """Plain data that is stored by key: for its class, or since the ranks had different keys."""
    holders: dict[str, list[int]] = field(default_factory=dict)
    """The ranks that had a key or a slot, if others had its container without it."""
    parameters: dict[str, dict[str, str | None]] = field(default_factory=dict)
    """An optimizer's parameters in its own order, each with its `param_names` entry. Only an export needs them."""
    flattened: bool = False
    """Whether the state came from a format that has only leaves: keys became text, and what was empty is lost."""

    def encoded(self) -> str:
        """Empty if there is nothing to say."""
        known = {name: part for name, part in vars(self).items() if part}
        return base64.b64encode(zlib.compress(_core.encode_value(known))).decode() if known else ""

    @staticmethod
    def decoded(text: str) -> Structure:
        known = _core.decode_value(zlib.decompress(base64.b64decode(text))) if text else {}
        return Structure(**{it.name: known[it.name] for it in fields(Structure) if it.name in known})

    def shell(self, name: str) -> Any:
        return Unpacker(in_place=False).unpack(self.shells.get(name, {}))

    def keys_of(self, name: str) -> dict[str, Any]:
        return {text: Unpacker(in_place=False).unpack(key) for text, key in self.keys.get(name, {}).items()}


def shell_of(container: Any) -> Any:
    """Packed. It is empty, or has None in each field. A class that needs its own code to be made gives way to dict."""
    if type(container) in (OrderedDict, Counter):
        return pack(type(container)(), "")
    if type(container) is defaultdict:
        return pack(defaultdict(container.default_factory), "")
    if isinstance(container, Mapping) or registered_branch(container):
        return {}
    if (hasattr(container, "_fields") or is_record(type(container))) and (branch := branch_of(container)):
        return pack(branch.rebuild([None] * len(branch.keys), False), "")
    return () if isinstance(container, tuple) else [] if isinstance(container, Sequence) else {}
