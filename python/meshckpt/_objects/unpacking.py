"""The format's values as Python objects again: the reverse of values.py."""

from __future__ import annotations

import copy
import enum
import functools
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Mapping
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import _core
from .._errors import Error
from .._frameworks import HostArray
from .arrays import from_host, from_raw_bytes
from .classes import loaded_class
from .containers import (
    NAMESPACES,
    accessor_of,
    branch_of,
    is_record,
    refilled,
    takes_any_keys,
    tuple_like,
    with_fields,
)
from .leaves import LEAF_KINDS, make_leaf
from .values import FACTORIES, SCALARS, TAG, is_own_record


def _kind_of(value: Any) -> str | None:
    return value[1] if type(value) is tuple and len(value) > 2 and value[0] == TAG else None


def _needs_template(value: Any) -> bool:
    """Whether it holds something of a class that only the caller's own object can supply."""
    if _kind_of(value) in ("object", "namedtuple", "enum", "code"):
        return True
    items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return any(_needs_template(item) for item in items if type(item) not in SCALARS)


@functools.cache
def _namedtuple_class(name: str, fields: tuple[str, ...]) -> Any:
    return namedtuple(name if name.isidentifier() else "Stored", fields, rename=True)


class Unpacker:
    """The reverse of `pack`. The structure comes from the stored value.

    A template, the caller's object in that place, supplies what cannot be stored: objects that take a state, classes of
    the caller's own, and where arrays live. With `in_place`, its dicts, lists and arrays are reused where they fit.
    """

    def __init__(self, in_place: bool) -> None:
        self._in_place = in_place
        self._reused: dict[int, Any] = {}

    def unpack(self, value: Any, template: Any = None) -> Any:
        kind = _kind_of(value)
        if type(template) not in SCALARS and (access := accessor_of(template)):
            state = value[2] if kind == "object" else value
            access.set(Unpacker(in_place=False).unpack(state, access.get() if _needs_template(state) else None))
            return template
        if type(value) in SCALARS:
            return value
        fresh = self._tagged(kind, value[2:], template) if kind else self._builtin(value, template)
        if isinstance(fresh, dict | list | set | deque) and type(fresh) is type(template) and self._may_reuse(template):
            return _refill(template, fresh)
        return fresh

    def _builtin(self, value: Any, template: Any) -> Any:
        if type(value) is dict:
            return self._dict(list(value), list(value.values()), template)
        return type(value)(self._items(value, template))

    def _items(self, values: list[Any], template: Any) -> list[Any]:
        templates = list(template) if isinstance(template, list | tuple | deque) else []
        templates += [None] * (len(values) - len(templates))
        return [self.unpack(value, like) for value, like in zip(values, templates, strict=False)]

    def _dict(self, keys: list[Any], values: list[Any], template: Any) -> dict[Any, Any]:
        templates = dict(template) if isinstance(template, dict) else {}
        return {key: self.unpack(value, templates.get(key)) for key, value in zip(keys, values, strict=True)}

    def _tagged(self, kind: str, fields: tuple[Any, ...], template: Any) -> Any:
        def inner() -> Any:
            return self._builtin(fields[0], template) if not _kind_of(fields[0]) else self.unpack(fields[0], template)

        makers: dict[str, Callable[[], Any]] = {
            "array": lambda: self._array(HostArray(fields[0], _numpy_array(*fields[2:]), *fields[1:3]), template),
            "scalar": lambda: _numpy_array(*fields)[()],
            "code": lambda: template,
            "dict": lambda: self._dict(self.unpack(fields[0]), fields[1], template),
            "OrderedDict": lambda: OrderedDict(inner()),
            "Counter": lambda: Counter(inner()),
            "defaultdict": lambda: defaultdict(FACTORIES[fields[1]], inner()),
            "tuple": lambda: tuple(inner()),
            "set": lambda: set(inner()),
            "frozenset": lambda: frozenset(inner()),
            "deque": lambda: deque(inner(), fields[1]),
            "namedtuple": lambda: _namedtuple(inner(), fields[1], tuple(fields[2]), fields[-1], template),
            "object": lambda: self._object(fields[0], fields[-1], template),
        }
        if kind in LEAF_KINDS:
            return make_leaf(kind, fields, template)
        if kind not in makers:
            raise Error("unsupported", f"it holds a value of the kind {kind!r}, which needs a newer meshckpt")
        return makers[kind]()

    def _array(self, stored: HostArray, template: Any) -> Any:
        return from_host(stored, template, self._may_reuse(template))

    def _object(self, value: Any, stored_class: Any, template: Any) -> Any:
        """Without its class, it stays the plain data that it was stored as."""
        if type(value) in SCALARS:
            is_subclass = isinstance(template, type(value)) and type(template) not in SCALARS
            return type(template)(value) if is_subclass and not isinstance(template, enum.Enum) else value
        of = loaded_class(stored_class)
        if of is not None and is_record(of) and not _shares_a_field(template, value):
            return self._new_record(of, value)
        if isinstance(template, dict | list | tuple):
            fresh = Unpacker(in_place=False).unpack(value, template)
            if isinstance(template, tuple):
                return tuple_like(template, fresh) if type(fresh) is tuple else fresh
            if isinstance(template, type(fresh)):
                return _refill(template if self._may_reuse(template) else copy.copy(template), fresh)
            return fresh
        branch = branch_of(template)
        if branch is None:
            return self.unpack(value)
        own = dict(zip(branch.keys, branch.children, strict=True))
        children = self.unpack(value, list(own.values()) if type(value) is list else dict(own))
        if takes_any_keys(template) and isinstance(children, dict) == isinstance(template, Mapping):
            items = children if isinstance(children, dict) else dict(enumerate(children))
            return refilled(template, list(items), list(items.values()), self._may_reuse(template))
        has_fields = isinstance(children, dict) and is_own_record(template)
        if has_fields and (isinstance(template, NAMESPACES) or set(children) <= set(own)):
            return with_fields(template, children, self._may_reuse(template))  # a field that is new keeps its value
        if not isinstance(children, dict) or set(children) != set(branch.keys):
            raise Error("mismatch", f"the stored fields are not those of the state's {type(template).__name__}")
        return branch.rebuild([children[key] for key in branch.keys], self._in_place)

    def _new_record(self, of: Any, fields: dict[str, Any]) -> Any:
        """None of the class's code runs."""
        record = SimpleNamespace.__new__(of) if issubclass(of, SimpleNamespace) else object.__new__(of)
        for key, value in fields.items():
            if _kind_of(value) != "code":
                object.__setattr__(record, key, self.unpack(value))
        return record

    def _may_reuse(self, template: Any) -> bool:
        """Only once: the caller may have put one empty list, or one array of zeros, in several places."""
        if not self._in_place or id(template) in self._reused:
            return False
        self._reused[id(template)] = template
        return True


def _shares_a_field(template: Any, fields: dict[str, Any]) -> bool:
    branch = branch_of(template) if is_record(type(template)) else None
    return isinstance(template, NAMESPACES) or (branch is not None and any(key in fields for key in branch.keys))


def _numpy_array(dtype: str, shape: tuple[int, ...], data: bytes) -> Any:
    return from_raw_bytes(np.frombuffer(data, np.uint8).copy(), dtype, shape)


def _namedtuple(items: list[Any], name: str, fields: tuple[str, ...], stored_class: Any, template: Any) -> Any:
    for of in (type(template), loaded_class(stored_class)):
        if getattr(of, "_fields", None) == fields and issubclass(of, tuple):
            return tuple.__new__(of, items)
    return _namedtuple_class(name, fields)._make(items)


def _refill(container: Any, fresh: Any) -> Any:
    if container is fresh or getattr(container, "maxlen", None) != getattr(fresh, "maxlen", None):
        return fresh
    container.clear()
    (container.update if isinstance(container, dict | set) else container.extend)(fresh)
    return container


def unpack_bytes(data: bytes) -> Any:
    """The value in a blob of per-rank or feed state. What a C++ `Savable` stored in a form of its own stays bytes."""
    try:
        return _core.decode_value(data)
    except Error:
        return data
