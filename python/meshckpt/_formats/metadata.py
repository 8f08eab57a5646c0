"""What the formats share that list their leaves by name: Orbax, axlearn and TensorFlow."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from .. import _core
from .._errors import Error
from .._tree import _Group
from .contents import Files, read_bytes, reading


def read_json(path: Path, files: Files) -> Any:
    with reading(path):
        return json.loads(read_bytes(files, files.add(path)))


def nested(leaves: dict[str, Any]) -> dict[str, Any]:
    """The tree that has these names, as `read_tree` makes it."""

    def plain(node: Any) -> Any:
        return {key: plain(it) for key, it in node.items()} if isinstance(node, _Group) else node

    root = _Group()
    for name in sorted(leaves):
        root.put(name, leaves[name])
    return plain(root)


def is_stored_dtype(name: str) -> bool:
    try:
        _core.dtype_width(name)
    except Error:
        return False
    return True
