"""Takes a state apart into nodes. This is where `state_dict` and `get_state` are called, once each."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable
from typing import Any

from .._errors import Error, concerning
from .._frameworks import Branch, frameworks
from .._objects.arrays import is_array
from .._objects.containers import MAX_DEPTH, accessor_of, branch_of, child_name, too_deep, unstorable
from .._objects.values import is_plain
from .._tensor import Tensor, whole_tensor
from .._whole import Feed, PerRank
from .nodes import ArrayNode, BlobNode, BranchNode, MarkedNode, Node, StatefulNode, ValueNode

_LONE_ENTRY = "state"
"""The name of a state that is one array or one value."""


class NodeMaker:
    """A plug-in with objects that need more than a plain array, a container or a stateful object gets."""

    def node(self, obj: Any, name: str, parser: Parser) -> Node | None:
        """None for any other object."""
        raise NotImplementedError


class Parser:
    def __init__(self) -> None:
        self.arrays: dict[str, Any] = {}
        self.immutable = False
        """Whether the state has arrays that a restore cannot fill, so that it returns a new tree."""
        self.rebuilt: dict[int, Any] = {}
        """By the id of an object of the state, what a restore first made of it."""
        self._makers = [framework for framework in frameworks() if isinstance(framework, NodeMaker)]
        self._depth = 0

    def parse(self, obj: Any, name: str = "") -> Node:
        if self._depth > MAX_DEPTH:
            raise too_deep(name)
        self._depth += 1
        try:
            with concerning(name):
                node = self._node(obj, name)
        finally:
            self._depth -= 1
        if isinstance(node, ArrayNode):
            self.arrays[node.name] = node.array
        return node

    def parse_branch(self, branch: Branch, name: str, rename: Callable[[Any], Any] = lambda key: key) -> Node:
        pairs = zip(branch.keys, branch.children, strict=True)
        return BranchNode(name, branch, [self.parse(child, self._name(name, rename(key))) for key, child in pairs])

    @staticmethod
    def leaf_name(name: str) -> str:
        return name or _LONE_ENTRY

    def _node(self, obj: Any, name: str) -> Node:
        for maker in self._makers:
            if (node := maker.node(obj, name, self)) is not None:
                return node
        if isinstance(obj, Tensor):
            return self._tensor(obj, self.leaf_name(name))
        if isinstance(obj, PerRank | Feed):
            return BlobNode(self.leaf_name(name), obj)
        if access := accessor_of(obj):
            return StatefulNode(obj, access, self.parse(access.get(), name))
        branch = branch_of(obj)
        if ((name or branch is None) and is_plain(obj)) or isinstance(obj, deque):
            return ValueNode(self.leaf_name(name), obj)
        if branch is None:
            if not is_array(obj):
                raise unstorable(obj, self.leaf_name(name))
            return ArrayNode(self.leaf_name(name), obj, lambda _: whole_tensor(obj))
        if isinstance(obj, list | tuple) and all(isinstance(child, Feed) for child in obj):
            return BranchNode(name, branch, [self.parse(feed, name) for feed in obj])
        return self.parse_branch(branch, name)

    def _tensor(self, tensor: Tensor, name: str) -> Node:
        data, place = tensor.data, tensor._place
        inner = ArrayNode(name, data, functools.partial(place, data)) if place else self.parse(data, name)
        if not isinstance(inner, ArrayNode):
            raise Error("invalid_argument", f"a Tensor is made of an array, not of a {type(tensor.data).__name__}")
        return MarkedNode(tensor, inner)

    @staticmethod
    def _name(parent: str, key: Any) -> str:
        name = child_name(parent, key)
        if not name:
            raise Error("invalid_argument", "a key at the top of the state is empty")
        return name
