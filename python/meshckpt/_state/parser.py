"""Takes a state apart into nodes. This is where `state_dict` and `get_state` are called."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import Error, concerning, raise_concerning
from .._frameworks import NAMES, Branch, framework_named, frameworks
from .._objects.arrays import is_array, numpy_dtype
from .._objects.containers import MAX_DEPTH, Accessor, accessor_of, branch_of, child_name, is_code, too_deep, unstorable
from .._objects.values import is_plain
from .._tensor import Tensor
from .._whole import Feed, PerRank
from .blobs import BlobNode
from .branches import BranchNode, OpenBranchNode
from .nodes import (
    ArrayNode,
    CodeNode,
    EmptyNode,
    FlattenedValueNode,
    GroupNode,
    MarkedNode,
    Node,
    SharedContainerNode,
    SplitNode,
    StatefulNode,
    ValueNode,
)
from .remembered import Forms, Memory, RememberedNode
from .stored import Stored

_LONE_ENTRY = "state"
"""The name of a state that is one array or one value."""


class Region(NamedTuple):
    """The rules for a part of a state, and all within it."""

    is_open: bool = False
    """Whether it is the state of an object, to which a restore gives the stored structure."""
    has_code: bool = False
    is_slot: bool = False
    """Whether it is what an optimizer keeps for `parameter`."""
    parameter: Any = None

    def opened(self) -> Region:
        return self._replace(is_open=True)


CLOSED = Region()


class Marks(NamedTuple):
    """What is to be done to each child of a container."""

    apply: Callable[[Node], Node]
    label: Any
    """All that it depends on, beside the child."""


class NodeMaker:
    """A plug-in with objects that need more than a plain array, a container or a stateful object gets."""

    def node(self, obj: Any, name: str, region: Region, parser: Parser) -> Node | None:
        """None for any other object."""
        raise NotImplementedError

    def blank(self, note: Any, name: str, like: Any, region: Region, stored: Stored) -> Any:
        """What a note of its own describes, ready to be restored into. `like` stands in its place now."""
        raise NotImplementedError

    def are_simple(self, names: Sequence[str], objects: Sequence[Any]) -> list[bool]:
        """For each, whether it is an array that `forms` can describe, and whose node lends its memory by address."""
        return []

    def forms(self, arrays: Sequence[Any]) -> Forms:
        raise NotImplementedError

    def watching(self, obj: Any, name: str, parser: Parser) -> contextlib.AbstractContextManager[None]:
        """In a restore, the scope in which an object of any class is asked for its state."""
        return contextlib.nullcontext()


class Parser:
    def __init__(self, ranks: int, stored: Stored | None, memory: Memory | None) -> None:
        """`stored` is there in a restore, and `memory` in a series of saves."""
        self.memory = memory
        self.stored = stored
        self.arrays: dict[str, Any] = {}
        """The tensors of the state by name, after which an optimizer's parameters are called."""
        self.immutable = False
        """Whether the state has arrays that a restore cannot fill, so that it returns a new tree."""
        self.places: dict[int, tuple[Any, list[Any]]] = {}
        """By its id, an object that may stand in several places, and its nodes."""
        self.origins: dict[int, tuple[Any, Any]] = {}
        """By its id, a state dict that was seen being made, and the object that made it."""
        self.module_memory: set[Hashable] = set()
        """That of the parameters and buffers of the modules that were found within other objects."""
        self.unsaved_buffers: dict[str, tuple[str, bool]] = {}
        """By name, each buffer that is not in its module's state: the module's name, and whether it has memory."""
        self.known: dict[Hashable, Any] = {}
        """What a plug-in has found out once for many objects."""
        self.ranks = ranks
        self._makers = [framework for framework in frameworks() if isinstance(framework, NodeMaker)]
        self._depth = 0

    def parse(self, obj: Any, name: str = "", region: Region = CLOSED) -> Node:
        if self._depth > MAX_DEPTH:
            raise too_deep(name)
        self._depth += 1
        try:
            if self.stored is None:
                return self._node(obj, name, region)
            if name in self.stored.structure.split and is_plain(
                obj, has_code=region.has_code, by_key=True, with_blobs=True
            ):
                region = region.opened()
            node = self._node(obj, name, region)
            return self._fitted(node, obj, name, region, self.stored) if region.is_open else node
        except Exception as raised:
            raise_concerning(name, raised)
        finally:
            self._depth -= 1

    def parse_branch(
        self,
        container: Any,
        branch: Branch,
        name: str,
        region: Region,
        keys: Sequence[Any] = (),
        marks: Marks | None = None,
        opened: Sequence[int] = (),
    ) -> Node:
        """`keys` stand for the branch's own in the names. The children at `opened` get the stored structure."""
        names = [child_name(name, key) for key in keys or branch.keys]
        if "" in names:
            raise Error("invalid_argument", "a key at the top of the state is empty")
        if self.stored:
            names = self.stored.without_regard_to_wrappers(names)
        region = region._replace(has_code=True) if branch.has_code else region
        open_names = {names[position] for position in opened}

        def parse(child: Any, its_name: str) -> Node:
            node = self.parse(child, its_name, region.opened() if its_name in open_names else region)
            return marks.apply(node) if marks else node

        def around(parts: list[Node]) -> Node:
            if not region.is_open:
                return BranchNode(name, branch, parts, container)
            return OpenBranchNode(name, branch, parts, container, functools.partial(self.parse, None, region=region))

        label = type(container), list(branch.keys), region.is_open, open_names, marks and marks.label
        remembered = None if region.is_slot else self.remembering(names, branch.children, label, parse, around)
        return remembered or around(list(map(parse, branch.children, names)))

    def remembering(
        self,
        names: Sequence[str],
        children: Sequence[Any],
        label: Any,
        parse: Callable[[Any, str], Node],
        around: Callable[[list[Node]], Node],
        register: bool = True,
    ) -> Node | None:
        """In a series of saves, what stands for `around` the parsed children, if some are simple arrays."""
        if self.memory is None:
            return None
        maker, simple = next(
            ((it, flags) for it in self._makers if any(flags := it.are_simple(names, children))), (None, [])
        )
        if maker is None:
            return None
        items = list(zip(children, names, simple, strict=True))
        others = []
        for child, name, is_simple in items:
            if not is_simple:
                others.append(parse(child, name))
            elif register:
                self.arrays[name] = child

        def make() -> Node:
            return around([parse(child, name) if is_simple else GroupNode(name) for child, name, is_simple in items])

        forms = maker.forms(list(itertools.compress(children, simple)))
        return RememberedNode(
            list(itertools.compress(names, simple)), forms, (label, simple), make, others, self.memory
        )

    def parse_object(self, obj: Any, access: Accessor, name: str, region: Region) -> Node:
        with contextlib.ExitStack() as scope:
            for maker in self._makers if self.stored else ():
                scope.enter_context(maker.watching(obj, name, self))
            state = access.get()
        return StatefulNode(obj, access, self.parse(state, name, region._replace(is_open=True, has_code=False)))

    @staticmethod
    def leaf_name(name: str) -> str:
        return name or _LONE_ENTRY

    def _node(self, obj: Any, name: str, region: Region) -> Node:
        for maker in self._makers:
            if (node := maker.node(obj, name, region, self)) is not None:
                return node
        if type(obj) is np.ndarray:
            return self._array(obj, name, region)
        if isinstance(obj, Tensor):
            return self._tensor(obj, self.leaf_name(name))
        if isinstance(obj, PerRank | Feed):
            return BlobNode(self.leaf_name(name), obj)
        if access := accessor_of(obj):
            return self.parse_object(obj, access, name, region)
        branch = branch_of(obj)
        if branch is None and region.has_code and is_code(obj):
            return CodeNode(name, obj)
        with_blobs = self._was_stored_as_data(obj, name)
        is_value = (name or branch is None) and is_plain(obj, has_code=region.has_code, with_blobs=with_blobs)
        if is_value or isinstance(obj, deque):
            return self._plain(obj, branch, self.leaf_name(name), region)
        if branch is None:
            if not is_array(obj):
                raise unstorable(obj, self.leaf_name(name))
            return self._array(obj, name, region)
        if _is_list_of_feeds(obj):
            return BranchNode(name, branch, [self.parse(feed, name) for feed in obj])
        if name and not (self.stored or region.is_open) and is_plain(obj, has_code=region.has_code, by_key=True):
            return SplitNode(name, [self.parse_branch(obj, branch, name, region.opened())])
        return self.parse_branch(obj, branch, name, region)

    def _was_stored_as_data(self, obj: Any, name: str) -> bool:
        """Releases 0.4 and 0.5 took a container for plain data even if it held a `PerRank` or a `Feed` of such."""
        stored = self.stored
        return stored is not None and (
            name in stored.values or (_is_list_of_feeds(obj) and stored.names.any_under(name))
        )

    def _array(self, array: Any, name: str, region: Region) -> Node:
        node = ArrayNode(self.leaf_name(name), array)
        if region.is_open:
            node.may_be_replaced, node.note = True, ("bytearray" if type(array) is bytearray else "numpy",)
        return node

    def _plain(self, obj: Any, branch: Branch | None, name: str, region: Region) -> Node:
        stored = self.stored
        if stored and stored.structure.flattened and _is_empty(obj) and _has_nothing_at(name, stored):
            return EmptyNode(name, obj)
        # The items are stored one by one if C++ saved them, or if they stood beside arrays.
        if stored and branch and name not in stored.values and stored.names.any_under(name):
            return self.parse_branch(obj, branch, name, region)
        if stored and stored.structure.flattened:
            return FlattenedValueNode(name, obj, region.has_code)
        if stored or self.ranks == 1 or branch is None or not isinstance(obj, dict | list | tuple):
            return ValueNode(name, obj, region.has_code)
        by_key = functools.partial(self.parse_branch, obj, branch, name, region.opened())
        return SharedContainerNode(name, obj, region.has_code, by_key)

    def _tensor(self, tensor: Tensor, name: str) -> Node:
        inner = ArrayNode(name, tensor.data, tensor._place) if tensor._place else self.parse(tensor.data, name)
        if not tensor._place and not (isinstance(inner, ArrayNode) or name in self.arrays):
            raise Error("invalid_argument", f"a Tensor is made of an array, not of a {type(tensor.data).__name__}")
        return MarkedNode(tensor, inner)

    def _fitted(self, node: Node, obj: Any, name: str, region: Region, stored: Stored) -> Node:
        """`node`, or if what is stored is something else, a node for that."""
        name = name if name in stored.structure.shells else node.name  # they differ for a lone entry
        if node.fits(stored) or node.is_fixed() or not stored.supplies(name):
            return node
        if stored.is_one_value(name):
            return ValueNode(name, obj)
        note = stored.leaf(name) or (node.note if isinstance(node, ArrayNode) and name in stored.tensors else None)
        if note is None and name not in stored.structure.shells:
            return node
        with concerning(name):
            blank = self._blank(note, name, obj, region, stored) if note else stored.structure.shell(name)
        was_immutable = self.immutable
        node = self._node(blank, name, region)
        self.immutable = was_immutable  # the object takes what is new through its own setter
        return node

    def _blank(self, note: Any, name: str, like: Any, region: Region, stored: Stored) -> Any:
        if note[0] in NAMES and isinstance(maker := framework_named(note[0]), NodeMaker):
            self._makers += [] if maker in self._makers else [maker]
            return maker.blank(note, name, like, region, stored)
        info = stored.tensors[name]
        array = np.zeros(info.shape, numpy_dtype(info.original_dtype_name))
        return bytearray(array.nbytes) if note[0] == "bytearray" else array


def _is_list_of_feeds(obj: Any) -> bool:
    return isinstance(obj, list | tuple) and all(isinstance(child, Feed) for child in obj)


def _is_empty(plain: Any) -> bool:
    branch = branch_of(plain)
    return plain is None if branch is None else all(map(_is_empty, branch.children))


def _has_nothing_at(name: str, stored: Stored) -> bool:
    if stored.names.any_under(name):
        return False
    return _is_empty(stored.value(name)) if name in stored.values else name not in stored.names
