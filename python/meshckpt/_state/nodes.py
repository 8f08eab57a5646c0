"""The parts of a state. Each adds its entries for a save, or asks for them and takes them after a restore."""

from __future__ import annotations

import copy
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from .._errors import concerning, raise_concerning
from .._frameworks import Span
from .._mesh import Mesh
from .._objects.arrays import dtype_name, memory_of, numpy_dtype, span_of
from .._objects.containers import Accessor
from .._objects.unpacking import Unpacker
from .._objects.values import pack
from .._reader import STRUCTURE
from .._tensor import Mark, Tensor, TensorMaker, whole_tensor
from .stored import Names, Stored
from .survey import Answers, digest
from .ties import Tie

NUMBERS = (int, float, complex, np.number, np.bool_)
WEAK_TYPE = "jax.weak_type"
"""The annotation of an array that came from a Python number, and takes the dtype of what it is combined with."""


@dataclass
class Entries:
    """The state as the engine takes it."""

    mesh: Mesh
    native: _core.State
    saving: bool
    anchor: str | None = None
    """The tensor that carries the `structure`."""
    structure: str = ""
    known: dict[Hashable, Any] = field(default_factory=dict)
    """What a framework has found out once for many arrays."""


@dataclass
class Outcome:
    native: _core.State
    filled: Names
    in_place: bool
    unpacker: Unpacker
    warnings: list[str] = field(default_factory=list)

    def touched(self, name: str) -> bool:
        return self.filled.reach(name)

    def detached(self) -> Outcome:
        """For the state that an object gave, which may share its containers with the object, or with others."""
        return Outcome(self.native, self.filled, False, Unpacker(in_place=False), self.warnings)


class Node:
    """A call goes through `survey`, then `save`, or `request` and `finish`."""

    name: str
    parts: Sequence[Node] = ()
    is_of_module = False
    """Whether it is a parameter or a buffer, which makes the container around it a module's state."""
    note: Any = None
    """For the structure's `leaves`, if a restore may have to make it."""

    def survey(self, answers: Answers) -> None:
        """Says what other ranks, or a later restore, need to know of it."""
        for part in self.parts:
            part.survey(answers)

    def save(self, entries: Entries) -> None:
        for part in self.parts:
            part.save(entries)

    def request(self, entries: Entries, stored: Stored) -> None:
        """Adds the entries to be restored. It changes nothing of the caller's."""
        for part in self.parts:
            part.request(entries, stored)

    def finish(self, outcome: Outcome) -> Any:
        """The restored object."""
        raise NotImplementedError

    def is_fixed(self) -> bool:
        """Whether it has something that only the caller can make, such as a shard. That must fit what is stored."""
        return any(part.is_fixed() for part in self.parts)

    def fits(self, stored: Stored) -> bool:
        """Whether it can take what is stored under its name."""
        return True

    def arrays(self) -> Iterator[ArrayNode]:
        for part in self.parts:
            yield from part.arrays()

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


class GroupNode(Node):
    """For a save: any nodes, or none."""

    def __init__(self, name: str, parts: Sequence[Node] = ()) -> None:
        self.name = name
        self.parts = parts


class SplitNode(GroupNode):
    """For a save: around plain data that is stored by key. A restore gives it the stored keys, as it does a value."""

    def survey(self, answers: Answers) -> None:
        answers.add("split", self.name, None)
        super().survey(answers)


class ArrayNode(Node):
    """One tensor, which is restored in place."""

    marks: tuple[Mark, ...] = ()
    tie: Tie | None = None
    """If a restore fills the same memory through another entry."""
    may_be_replaced = False

    def __init__(self, name: str, array: Any, place: TensorMaker | None = None) -> None:
        self.name = name
        self.array = array
        self._place = place

    def local(self) -> Any:
        """What this process holds of it."""
        return self.array

    def tensor(self, local: Any, entries: Entries) -> _core.Tensor:
        return self._place(local, entries.mesh) if self._place else whole_tensor(local)

    def memory(self) -> Hashable | None:
        with concerning(self.name):
            return memory_of(self.array)

    def span(self) -> Span | None:
        with concerning(self.name):
            return span_of(self.array)

    def survey(self, answers: Answers) -> None:
        answers.offer_anchor((bool(self.marks), self.name))
        if self.note is not None and answers.saving:
            answers.add("leaves", self.name, self.note)

    def save(self, entries: Entries) -> None:
        try:
            self.add(entries, self.tensor(self.local(), entries))
        except Exception as raised:  # `concerning` would take as long as all the rest
            raise_concerning(self.name, raised)

    def request(self, entries: Entries, stored: Stored) -> None:
        with concerning(self.name):
            local = self.tie.target(self.local()) if self.tie else self.local()
            if local is not None:
                self.add(entries, self.tensor(local, entries))

    def finish(self, outcome: Outcome) -> Any:
        if self.tie is None or self.name not in outcome.filled or self.tie.agrees_with(self.local()):
            return self.array
        if self.may_be_replaced:
            return self.tie.own_array(self.array)
        outcome.warnings.append(self.tie.warning(self.name))
        return self.array

    def is_fixed(self) -> bool:
        return not self.may_be_replaced

    def fits(self, stored: Stored) -> bool:
        info = stored.tensors.get(self.name)
        if info is None or stored.adapted:
            return stored.adapted and (info is not None or stored.has_custom_adapters)
        array = self.array if hasattr(self.array, "dtype") else np.asarray(self.array)
        has_dtype = stored.casts or dtype_name(array.dtype) in (info.dtype_name, info.original_dtype_name)
        return has_dtype and self.is_writable() and tuple(array.shape) == info.shape

    def is_writable(self) -> bool:
        return not isinstance(self.array, np.ndarray) or self.array.flags.writeable

    def arrays(self) -> Iterator[ArrayNode]:
        yield self

    def add(self, entries: Entries, tensor: _core.Tensor) -> None:
        for mark in self.marks:
            tensor = mark(tensor)
        if self.name == entries.anchor:
            tensor = tensor.annotated(STRUCTURE, entries.structure)
        entries.native.add_tensor(self.name, tensor)


class MarkedNode(Node):
    """A `Tensor`, around the node of its data."""

    def __init__(self, tensor: Tensor, inner: Node) -> None:
        self.name = inner.name
        self.parts = [inner]
        self._tensor = tensor
        for array in inner.arrays():
            array.marks += tensor._marks

    def finish(self, outcome: Outcome) -> Any:
        data = self.parts[0].finish(outcome)
        tensor = self._tensor if data is self._tensor.data else copy.copy(self._tensor)
        tensor.data = data
        return tensor


class ValueNode(Node):
    """Plain data. A container of it is one value, so that its structure comes from the checkpoint."""

    def __init__(self, name: str, value: Any, has_code: bool = False) -> None:
        self.name = name
        self._value = value
        self._has_code = has_code
        self._scalar: NDArray[Any] | None = None
        self._stored_weak = False

    def save(self, entries: Entries) -> None:
        with concerning(self.name):
            entries.native.add_value(self.name, pack(self._value, self.name, has_code=self._has_code))

    def request(self, entries: Entries, stored: Stored) -> None:
        if isinstance(self._value, NUMBERS) and self._is_scalar_in(stored):
            self._stored_weak = WEAK_TYPE in stored.tensors[self.name].annotations
            with concerning(self.name):
                self._scalar = np.empty((), numpy_dtype(stored.tensors[self.name].original_dtype_name))
                entries.native.add_tensor(self.name, whole_tensor(self._scalar))
        else:
            entries.native.add_value(self.name, None)

    def finish(self, outcome: Outcome) -> Any:
        if self.name not in outcome.filled:
            return self._value
        if self._scalar is not None:
            return self._scalar.item() if self._stored_weak else self._scalar[()]  # the latter keeps its dtype
        with concerning(self.name):
            return outcome.unpacker.unpack(outcome.native.value(self.name), self._value)

    def fits(self, stored: Stored) -> bool:
        return self.name in stored.values

    def takes(self, value: Any) -> bool:
        return True

    def _is_scalar_in(self, stored: Stored) -> bool:
        return self.name in stored.tensors and not stored.tensors[self.name].shape


class FlattenedValueNode(ValueNode):
    """Plain data from a format that may have turned its tuples into lists."""

    def finish(self, outcome: Outcome) -> Any:
        like = copy.copy(self._value) if type(self._value) is list else self._value
        restored = super().finish(outcome)
        if type(restored) is list and type(like) is list:
            restored[:] = _with_tuples_of(like, restored)
            return restored
        return _with_tuples_of(like, restored)


def _with_tuples_of(like: Any, restored: Any) -> Any:
    if type(restored) is not list or type(like) not in (list, tuple):
        return restored
    return type(like)([*map(_with_tuples_of, like, restored), *restored[len(like) :]])


class SharedContainerNode(ValueNode):
    """A container of plain data that several ranks save: as one value if they have the same keys, and else by key."""

    def __init__(self, name: str, value: Any, has_code: bool, by_key: Callable[[], Node]) -> None:
        super().__init__(name, value, has_code)
        self._by_key = by_key

    def survey(self, answers: Answers) -> None:
        if self.name not in answers.split:
            answers.add("plain", self.name, digest(ascii(_keys_within(self._value)).encode()))
            return
        self.parts = self.parts or [SplitNode(self.name, [self._by_key()])]
        super().survey(answers)

    def save(self, entries: Entries) -> None:
        (Node.save if self.parts else ValueNode.save)(self, entries)


def _keys_within(plain: Any) -> list[Any]:
    """Those of its dicts. A list that is longer on one rank is another value, and has no other keys."""
    if isinstance(plain, dict):
        return [(key, _keys_within(item)) for key, item in plain.items()]
    items = plain if isinstance(plain, list | tuple) else ()
    within = (_keys_within(item) for item in items if isinstance(item, (dict, list, tuple)))
    return sorted({digest(ascii(keys).encode()) for keys in within if keys})


class CodeNode(Node):
    """A function among an object's fields. Nothing is stored, and it stays as it is."""

    def __init__(self, name: str, code: Any) -> None:
        self.name = name
        self._code = code

    def finish(self, outcome: Outcome) -> Any:
        return self._code

    def is_fixed(self) -> bool:
        return True


class EmptyNode(CodeNode):
    """What holds nothing, where a format that has only leaves holds nothing either. It stays as it is."""

    def request(self, entries: Entries, stored: Stored) -> None:
        if self.name in stored.values:
            entries.native.add_value(self.name, None)


class StatefulNode(Node):
    """An object that gives its state, and takes it back if any of it was restored."""

    def __init__(self, obj: Any, access: Accessor, state: Node) -> None:
        self.name = state.name
        self.parts = [state]
        self._obj = obj
        self._access = access

    def finish(self, outcome: Outcome) -> Any:
        if outcome.touched(self.name):
            state = self.parts[0].finish(outcome.detached())
            with concerning(self.name):
                self._access.set(state)
        return self._obj
