"""Python objects as the format's values: None, bool, int, float, str, bytes, lists, tuples and dicts.

Any other type is a tuple `(TAG, kind, *fields)`. A kind picks one of the functions here, and nothing stored is run.
docs/values.md lists the kinds.
"""

from __future__ import annotations

import copy
import enum
import functools
from collections import Counter, OrderedDict, defaultdict, deque, namedtuple
from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from .. import _core
from .._errors import Error, concerning
from .._frameworks import HostArray
from .arrays import from_host, from_raw_bytes, raw_bytes, to_host
from .classes import class_name, loaded_class
from .containers import (
    MAX_DEPTH,
    NAMESPACES,
    accessor_of,
    branch_of,
    is_code,
    is_record,
    refilled,
    registered_branch,
    takes_any_keys,
    too_deep,
    tuple_like,
    unstorable,
    with_fields,
)
from .leaves import LEAF_KINDS, is_leaf, leaf_fields, make_leaf

TAG = b"meshckpt.python"

_SCALARS = frozenset((type(None), bool, int, float, str, bytes))
_SUBCLASSED = (int, float, str)
_CODE = (TAG, "code", None)
_SEQUENCES = (list, tuple, set, frozenset, deque)
_FACTORIES = {factory.__name__: factory for factory in (bool, dict, float, int, list, set, str, tuple)}


def is_plain(obj: Any, depth: int = 0, has_code: bool = False) -> bool:
    """Whether `obj` is nothing but numbers, text and the like, in containers that are stored whole."""
    if type(obj) in _SCALARS or isinstance(obj, np.generic):
        return True
    if depth > MAX_DEPTH or accessor_of(obj):
        return False
    if isinstance(obj, (dict, *_SEQUENCES)):
        items: Iterable[Any] = obj.values() if isinstance(obj, dict) else obj
    elif isinstance(obj, MutableMapping) or registered_branch(obj):
        return False
    elif branch := branch_of(obj):
        items, has_code = branch.children, has_code or branch.has_code
    else:
        return isinstance(obj, _SUBCLASSED) or is_leaf(obj) or (has_code and is_code(obj))
    return all(is_plain(item, depth + 1, has_code) for item in items)


def pack(obj: Any, name: str, depth: int = 0, has_code: bool = False) -> Any:
    """`obj` as a value, with copies of its arrays and the state of its objects. `name` is for messages."""
    if type(obj) in _SCALARS:
        return obj
    if depth >= MAX_DEPTH:
        raise too_deep(name)
    with concerning(name):
        if access := accessor_of(obj):
            state = pack(access.get(), name, depth + 1)
            return (TAG, "object", state) if depth else state
        if isinstance(obj, dict):
            return _pack_dict(obj, name, depth, has_code)
        if isinstance(obj, _SEQUENCES) and not isinstance(obj, enum.Enum):
            return _pack_sequence(obj, _pack_items(enumerate(obj), name, depth, has_code))
        if isinstance(obj, np.str_ | np.bytes_):
            return obj.item()
        if isinstance(obj, np.generic):
            return (TAG, "scalar", *pack(np.asarray(obj), name)[4:])
        if is_leaf(obj):
            return (TAG, *leaf_fields(obj))
        if isinstance(obj, _SUBCLASSED):
            return (TAG, "object", _core.decode_value(_core.encode_value(obj)))
        if branch := branch_of(obj):
            is_list = isinstance(obj, Sequence) and takes_any_keys(obj)
            contents = list(branch.children) if is_list else dict(zip(branch.keys, branch.children, strict=True))
            packed = pack(contents, name, depth + 1, has_code or branch.has_code)
            return (TAG, "object", packed, class_name(obj)) if _is_own_record(obj) else (TAG, "object", packed)
        if (host := to_host(obj)) is not None:
            data = raw_bytes(host.array).tobytes()
            return (
                TAG,
                "array",
                host.library,
                host.detail,
                host.dtype or host.array.dtype.name,
                host.array.shape,
                data,
            )
        if has_code and is_code(obj):
            return _CODE
        raise unstorable(obj, name)


def _is_own_record(obj: Any) -> bool:
    """One that a framework opens may have fields that are not stored."""
    return is_record(type(obj)) and not registered_branch(obj)


def _pack_items(items: Iterable[tuple[Any, Any]], name: str, depth: int, has_code: bool) -> list[Any]:
    return [it if type(it) in _SCALARS else pack(it, f"{name}/{key}", depth + 1, has_code) for key, it in items]


def _pack_dict(obj: dict[Any, Any], name: str, depth: int, has_code: bool) -> Any:
    values = _pack_items(obj.items(), name, depth, has_code)
    packed: Any
    if all(type(key) in (str, int) for key in obj):
        packed = dict(zip(obj, values, strict=True))
    else:
        if not is_plain(list(obj)):
            raise unstorable(next(key for key in obj if not is_plain(key)), name)
        packed = (TAG, "dict", [pack(key, name, depth + 1) for key in obj], values)
    if type(obj) is dict:
        return packed
    if type(obj) in (OrderedDict, Counter):
        return (TAG, type(obj).__name__, packed)
    if type(obj) is defaultdict and obj.default_factory in _FACTORIES.values():
        return (TAG, "defaultdict", packed, obj.default_factory.__name__)  # type: ignore[union-attr]
    return (TAG, "object", packed)


def _pack_sequence(obj: Any, items: list[Any]) -> Any:
    if isinstance(obj, set | frozenset):  # sorted, so that equal sets are equal values on all ranks
        return (TAG, "set" if isinstance(obj, set) else "frozenset", sorted(items, key=_core.encode_value))
    if isinstance(obj, deque):
        return (TAG, "deque", items, obj.maxlen)
    if hasattr(obj, "_fields"):
        return (TAG, "namedtuple", items, type(obj).__name__, list(obj._fields), class_name(obj))
    packed = items if isinstance(obj, list) else (TAG, "tuple", items) if items[:1] == [TAG] else tuple(items)
    return packed if type(obj) in (list, tuple) else (TAG, "object", packed)


def _kind_of(value: Any) -> str | None:
    return value[1] if type(value) is tuple and len(value) > 2 and value[0] == TAG else None


def _needs_template(value: Any) -> bool:
    """Whether it holds something of a class that only the caller's own object can supply."""
    if _kind_of(value) in ("object", "namedtuple", "enum", "code"):
        return True
    items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else ()
    return any(_needs_template(item) for item in items if type(item) not in _SCALARS)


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
        if type(template) not in _SCALARS and (access := accessor_of(template)):
            state = value[2] if kind == "object" else value
            access.set(Unpacker(in_place=False).unpack(state, access.get() if _needs_template(state) else None))
            return template
        if type(value) in _SCALARS:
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
            "defaultdict": lambda: defaultdict(_FACTORIES[fields[1]], inner()),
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
        if type(value) in _SCALARS:
            is_subclass = isinstance(template, type(value)) and type(template) not in _SCALARS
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
        has_fields = isinstance(children, dict) and _is_own_record(template)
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
