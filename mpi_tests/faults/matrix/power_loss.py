"""Replays a trace of file calls on a model of storage that keeps only what has been synced.

Every rank is a node with its own cache, so a sync of a file keeps only that rank's writes, and not the file's name.
A sync of a directory keeps only the names directly in it.
"""

import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath

UNFINISHED = re.compile(r"\.partial-[0-9a-f]{16}$")
TRASH = re.compile(r"^\.trash-[0-9a-f]{16}$")
ROLL_BACK_MARKER = ".roll-back"


class ViolationError(Exception):
    pass


@dataclass(eq=False)
class Node:
    children: dict | None = None  # None for a file
    # What a power cut may take: the names that changed in a directory, or the ranks that wrote to a file.
    unsynced: set = field(default_factory=set)
    is_published: bool = False

    def is_durable(self):
        return not self.unsynced and all(child.is_durable() for child in (self.children or {}).values())


def is_final(name):
    return not UNFINISHED.search(name) and not TRASH.search(name)


class Storage:
    def __init__(self, folder):
        self.folder = PurePosixPath(folder)
        self.root = Node({})
        self.published = []  # (path, node), oldest first

    def apply(self, line):
        if line.kind == "returned":
            self._require_settled(self.root, self.folder)
        if line.kind != "call" or line.fields[2] != "ok":
            return
        name, path, target = line.fields[0], PurePosixPath(line.fields[3]), PurePosixPath(line.fields[4])
        if name in ("write", "fallocate", "truncate"):
            self._write(line.rank, path)
        elif name == "sync":
            node = self._find(path)
            node.unsynced = node.unsynced - {line.rank} if node.children is None else set()
        elif name == "mkdir" or (name == "create" and self._find(path) is None):
            self._set(path, Node({} if name == "mkdir" else None))
        elif name == "link":
            self._set(target, self._find(path))
        elif name in ("rename", "exchange"):
            self._rename(path, target, exchange=name == "exchange")
        elif name == "remove":
            self._remove(path)

    def _find(self, path):
        node = self.root
        for name in path.relative_to(self.folder).parts:
            node = node and node.children.get(name)
        return node

    def _set(self, path, node):
        parent = self._find(path.parent)
        parent.children.pop(path.name, None)
        if node:
            parent.children[path.name] = node
        parent.unsynced.add(path.name)

    def _write(self, rank, path):
        node = self._find(path)
        if node.is_published:
            raise ViolationError(f"{path} changes after it was published")
        node.unsynced.add(rank)

    def _rename(self, path, target, exchange):
        node, replaced = self._find(path), self._find(target)
        if is_final(target.name) and not is_final(path.name):
            self._publish(target, node)
        if node.is_published and TRASH.search(target.name):
            self._require_successor(path, node)
        self._set(path, replaced if exchange else None)
        self._set(target, node)

    def _publish(self, target, node):
        if not node.is_durable():
            raise ViolationError(f"{target} is published before all of it is synced")
        for part in (node, *(node.children or {}).values()):
            part.is_published = True
        self.published.append((target, node))

    def _name_is_durable(self, path):
        return path == self.folder or (
            path.name not in self._find(path.parent).unsynced and self._name_is_durable(path.parent)
        )

    def _require_successor(self, path, node):
        marker = path.parent / ROLL_BACK_MARKER
        later = self.published[[other for _, other in self.published].index(node) + 1 :]
        successors = [at for at, other in later if self._find(at) is other and (other.children or at == marker)]
        if not any(self._name_is_durable(at) for at in successors):
            raise ViolationError(f"{path} is given up before its successor is durable")

    def _remove(self, path):
        if self._find(path.parent).is_published and not (
            TRASH.search(path.parent.name) and self._name_is_durable(path.parent)
        ):
            raise ViolationError(f"{path} is deleted while its checkpoint could still come back under its name")
        self._set(path, None)

    def _require_settled(self, node, path):
        if any(node.children is None or is_final(change) for change in node.unsynced):
            raise ViolationError(f"the call returns before its changes to {path} are durable")
        for name, child in (node.children or {}).items():
            if is_final(name):
                self._require_settled(child, path / name)


def find_violation(lines, folder):
    """What a power cut during this trace could break, or None."""
    storage = Storage(folder)
    try:
        for line in lines:
            storage.apply(line)
    except ViolationError as violation:
        return str(violation)
    return None


@dataclass
class Mutations:
    caught: int = 0
    redundant: int = 0
    missed: list = field(default_factory=list)


def take_syncs_out(lines, folder):
    """Takes each sync of the action out in turn. One may go unnoticed only if its rank syncs the same path again."""
    first = next(at for at, line in enumerate(lines) if line.kind == "prepared")
    syncs = [at for at, line in enumerate(lines) if at > first and line.kind == "call" and line.fields[0] == "sync"]
    mutations = Mutations()
    for at in syncs:
        if find_violation(lines[:at] + lines[at + 1 :], folder):
            mutations.caught += 1
        elif sum(lines[other] == lines[at] for other in syncs) > 1:
            mutations.redundant += 1
        else:
            mutations.missed.append(f"rank {lines[at].rank}'s sync of {lines[at].fields[3]}")
    return mutations
