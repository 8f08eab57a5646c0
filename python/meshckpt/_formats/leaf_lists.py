"""What the formats share that list the leaves of a tree, by their names or by their paths."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from .. import _core
from .._errors import Error
from .._tree import _Group
from .contents import Files, damaged, read_bytes, reading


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


class Branch(dict[str | int, Any]):
    """A container that is put together from the paths of its leaves. Its keys are numbers if it was a sequence."""

    def put(self, path: Sequence[Any], leaf: Any) -> None:
        branch = self
        if not all(type(key) in (str, int) for key in path):
            raise damaged("the path of an entry is not made of names and numbers")
        for key in path[:-1]:
            branch = branch.setdefault(key, Branch())
            if type(branch) is not Branch:
                break
        if type(branch) is not Branch or path[-1] in branch:
            raise damaged(f"the place {list(path)!a} overlaps another leaf")
        branch[path[-1]] = leaf

    def contents(self) -> Any:
        """A list that has lost an item stays a dict, so that the others keep their numbers."""
        items = {key: it.contents() if type(it) is Branch else it for key, it in self.items()}
        return [items[key] for key in range(len(items))] if items and set(items) == set(range(len(items))) else items


def is_stored_dtype(name: str) -> bool:
    try:
        _core.dtype_width(name)
    except Error:
        return False
    return True
