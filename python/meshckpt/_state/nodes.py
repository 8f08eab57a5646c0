"""The parts of a state. Each adds its entries for a save, or asks for them and takes them after a restore."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import concerning
from .._frameworks import Branch
from .._mesh import Mesh
from .._objects.arrays import numpy_dtype
from .._objects.containers import Accessor, branch_of, child_name
from .._objects.values import Unpacker, pack, unpack_bytes
from .._tensor import Mark, Tensor, TensorMaker, whole_tensor
from .._whole import Feed, PerRank
from .stored import Names, Stored

NUMBERS = (int, float, complex, np.number, np.bool_)
WEAK_TYPE = "jax.weak_type"
"""The annotation of an array that came from a Python number, and takes the dtype of what it is combined with."""


@dataclass
class Entries:
    """The state as the engine takes it."""

    mesh: Mesh
    native: _core.State
    arrays: dict[str, Any]
    """Every array of the state, by name."""
    positional: list[str] = field(default_factory=list)
    """Describes what is stored by position and not by name. That is sound only if all ranks have the same."""


@dataclass
class Outcome:
    native: _core.State
    filled: Names
    in_place: bool
    unpacker: Unpacker

    def touched(self, name: str) -> bool:
        return name in self.filled or self.filled.any_under(name)

    def detached(self) -> Outcome:
        """For the state that an object gave, which may share its containers with the object, or with others."""
        return Outcome(self.native, self.filled, in_place=False, unpacker=Unpacker(in_place=False))


class Node:
    name: str

    def save(self, entries: Entries) -> None:
        raise NotImplementedError

    def request(self, entries: Entries, stored: Stored) -> None:
        """Adds the entries to be restored. It changes nothing of the caller's."""
        raise NotImplementedError

    def finish(self, outcome: Outcome) -> Any:
        """The restored object."""
        raise NotImplementedError

    def takes(self, value: Any) -> bool:
        """Whether this plain data may take its place: JAX's transformations turn Python numbers into scalar arrays."""
        return False

    def request_as_plain(self, like: Callable[[], Any], entries: Entries, stored: Stored) -> Node | None:
        """If the checkpoint has plain data in its place, the node that has asked for that."""
        if not (stored.is_one_value(self.name) and stored.wanted(self.name) and self.takes(stored.value(self.name))):
            return None
        plain = ValueNode(self.name, like())
        plain.request(entries, stored)
        return plain


class ArrayNode(Node):
    """One tensor, which is restored in place."""

    def __init__(self, name: str, array: Any, make_tensor: TensorMaker) -> None:
        self.name = name
        self.array = array
        self.make_tensor = make_tensor
        self.marks: tuple[Mark, ...] = ()

    def save(self, entries: Entries) -> None:
        self.add(entries, self.make_tensor)

    def request(self, entries: Entries, stored: Stored) -> None:
        self.add(entries, self.make_tensor)

    def finish(self, outcome: Outcome) -> Any:
        return self.array

    def add(self, entries: Entries, make_tensor: TensorMaker) -> None:
        with concerning(self.name):
            tensor = make_tensor(entries.mesh)
            for mark in self.marks:
                tensor = mark(tensor)
            entries.native.add_tensor(self.name, tensor)


class MarkedNode(Node):
    """A `Tensor`, around the node of its data."""

    def __init__(self, tensor: Tensor, inner: ArrayNode) -> None:
        self.name = inner.name
        self._tensor = tensor
        self._inner = inner
        inner.marks += tensor._marks

    def save(self, entries: Entries) -> None:
        self._inner.save(entries)

    def request(self, entries: Entries, stored: Stored) -> None:
        self._inner.request(entries, stored)

    def finish(self, outcome: Outcome) -> Any:
        data = self._inner.finish(outcome)
        tensor = self._tensor if data is self._tensor.data else copy.copy(self._tensor)
        tensor.data = data
        return tensor


class ValueNode(Node):
    """Plain data. A container of it is one value, so that its structure comes from the checkpoint."""

    def __init__(self, name: str, value: Any) -> None:
        self.name = name
        self._value = value
        self._by_key: Node | None = None
        self._scalar: NDArray[Any] | None = None
        self._stored_weak = False

    def save(self, entries: Entries) -> None:
        with concerning(self.name):
            entries.native.add_value(self.name, pack(self._value, self.name))

    def request(self, entries: Entries, stored: Stored) -> None:
        # The items are stored one by one if C++ saved them, or if they stood beside arrays.
        if self.name not in stored.values and stored.names.any_under(self.name) and (branch := branch_of(self._value)):
            children = [ValueNode(child_name(self.name, k), v) for k, v in zip(*branch[:2], strict=True)]
            self._by_key = BranchNode(self.name, branch, children)
            self._by_key.request(entries, stored)
        elif isinstance(self._value, NUMBERS) and self._is_scalar_in(stored):
            self._stored_weak = WEAK_TYPE in stored.tensors[self.name].annotations
            with concerning(self.name):
                self._scalar = np.empty((), numpy_dtype(stored.tensors[self.name].original_dtype_name))
                entries.native.add_tensor(self.name, whole_tensor(self._scalar))
        else:
            entries.native.add_value(self.name, None)

    def finish(self, outcome: Outcome) -> Any:
        if self._by_key:
            return self._by_key.finish(outcome)
        if self.name not in outcome.filled:
            return self._value
        if self._scalar is not None:
            return self._scalar.item() if self._stored_weak else self._scalar[()]  # the latter keeps its dtype
        with concerning(self.name):
            return outcome.unpacker.unpack(outcome.native.value(self.name), self._value)

    def takes(self, value: Any) -> bool:
        return True

    def _is_scalar_in(self, stored: Stored) -> bool:
        return self.name in stored.tensors and not stored.tensors[self.name].shape


class BranchNode(Node):
    def __init__(self, name: str, branch: Branch, children: Iterable[Node]) -> None:
        self.name = name
        self._branch = branch
        self._children = list(children)
        self._plain: Node | None = None

    def save(self, entries: Entries) -> None:
        for child in self._children:
            child.save(entries)

    def request(self, entries: Entries, stored: Stored) -> None:
        self._plain = self.request_as_plain(self._copy, entries, stored)
        if self._plain:
            return
        if self.name in stored.values and stored.names.any_under(self.name):
            entries.native.add_value(self.name, None)  # the container was empty on some rank, and that is no loss
        for child in self._children:
            child.request(entries, stored)

    def finish(self, outcome: Outcome) -> Any:
        if self._plain:
            return self._plain.finish(outcome)
        children = [child.finish(outcome) for child in self._children]
        with concerning(self.name):
            return self._branch.rebuild(children, outcome.in_place)

    def takes(self, value: Any) -> bool:
        stored = branch_of(value)
        if not self._children or stored is None or set(stored.keys) != set(self._branch.keys):
            return False
        by_key = dict(zip(stored.keys, stored.children, strict=True))
        return all(child.takes(by_key[key]) for key, child in zip(self._branch.keys, self._children, strict=True))

    def _copy(self) -> Any:
        return self._branch.rebuild(list(self._branch.children), False)


class StatefulNode(Node):
    """An object that gives its state, and takes it back if any of it was restored."""

    def __init__(self, obj: Any, access: Accessor, state: Node) -> None:
        self.name = state.name
        self._obj = obj
        self._access = access
        self._state = state

    def save(self, entries: Entries) -> None:
        self._state.save(entries)

    def request(self, entries: Entries, stored: Stored) -> None:
        self._state.request(entries, stored)

    def finish(self, outcome: Outcome) -> Any:
        if outcome.touched(self.name):
            state = self._state.finish(outcome.detached())
            with concerning(self.name):
                self._access.set(state)
        return self._obj


class BlobNode(Node):
    """A `PerRank` or a `Feed`, whose value is stored as one string of bytes."""

    def __init__(self, name: str, holder: PerRank[Any] | Feed[Any]) -> None:
        self.name = name
        self._holder = holder
        self._feed = operator.index(holder.id) if isinstance(holder, Feed) else None

    def save(self, entries: Entries) -> None:
        with concerning(self.name):
            entries.native.add_bytes(self.name, self._feed, _core.encode_value(pack(self._holder.value, self.name)))

    def request(self, entries: Entries, stored: Stored) -> None:
        with concerning(self.name):
            entries.native.add_bytes(self.name, self._feed, b"")

    def finish(self, outcome: Outcome) -> Any:
        holder = self._holder
        restored = outcome.native.restored_bytes(self.name, self._feed)
        with concerning(self.name):
            if isinstance(restored, bytes):
                # The holder is how the caller finds the value again, wherever the holder stands.
                holder.value = Unpacker(in_place=True).unpack(unpack_bytes(restored), holder.value)
            elif restored is not None and isinstance(holder, PerRank):
                holder.by_rank = {rank: Unpacker(False).unpack(unpack_bytes(data)) for rank, data in restored.items()}
                if hasattr(holder.value, "set_states"):
                    holder.value.set_states(holder.by_rank)
        return holder
