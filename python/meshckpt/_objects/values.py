"""Python objects as the format's values: None, bool, int, float, str, bytes, lists, tuples and dicts.

Any other type is a tuple `(TAG, kind, *fields)`. A kind picks one of the functions in unpacking.py,
and nothing stored is run. docs/values.md lists the kinds.
"""

from __future__ import annotations

import enum
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from .. import _core
from .._errors import concerning
from .._whole import Feed, PerRank
from .arrays import raw_bytes, to_host
from .classes import class_name
from .containers import (
    MAX_DEPTH,
    accessor_of,
    branch_of,
    is_code,
    is_record,
    registered_branch,
    takes_any_keys,
    too_deep,
    unstorable,
)
from .leaves import is_leaf, leaf_fields

TAG = b"meshckpt.python"

SCALARS = frozenset((type(None), bool, int, float, str, bytes))
_SUBCLASSED = (int, float, str)
_CODE = (TAG, "code", None)
_SEQUENCES = (list, tuple, set, frozenset, deque)
FACTORIES = {factory.__name__: factory for factory in (bool, dict, float, int, list, set, str, tuple)}


@dataclass(frozen=True)
class Packed:
    """Stands for an object whose library need not be installed, by what `pack` would make of it."""

    value: Any


def is_plain(obj: Any, depth: int = 0, has_code: bool = False, by_key: bool = False, with_blobs: bool = False) -> bool:
    """Whether `obj` is nothing but numbers, text and the like, in containers that are stored whole.

    With `by_key`, it may have mutable mappings that are no dicts, which are always stored by key. With
    `with_blobs`, a `PerRank` or a `Feed` counts as any other dataclass.
    """
    if type(obj) in SCALARS or isinstance(obj, np.generic):
        return True
    if depth > MAX_DEPTH or accessor_of(obj) or (isinstance(obj, PerRank | Feed) and not with_blobs):
        return False
    if isinstance(obj, (dict, *_SEQUENCES)):
        items: Iterable[Any] = obj.values() if isinstance(obj, dict) else obj
    elif (isinstance(obj, MutableMapping) and not by_key) or registered_branch(obj):
        return False
    elif branch := branch_of(obj):
        items, has_code = branch.children, has_code or branch.has_code
    else:
        return isinstance(obj, _SUBCLASSED) or is_leaf(obj) or (has_code and is_code(obj))
    return all(is_plain(item, depth + 1, has_code, by_key, with_blobs) for item in items)


def pack(obj: Any, name: str, depth: int = 0, has_code: bool = False) -> Any:
    """`obj` as a value, with copies of its arrays and the state of its objects. `name` is for messages."""
    if type(obj) in SCALARS:
        return obj
    if type(obj) is Packed:
        return obj.value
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
        if is_leaf(obj):
            return (TAG, *leaf_fields(obj))
        if isinstance(obj, np.generic):
            return (TAG, "scalar", *pack(np.asarray(obj), name)[4:])
        if isinstance(obj, _SUBCLASSED):
            return (TAG, "object", _core.decode_value(_core.encode_value(obj)))
        if branch := branch_of(obj):
            is_list = isinstance(obj, Sequence) and takes_any_keys(obj)
            contents = list(branch.children) if is_list else dict(zip(branch.keys, branch.children, strict=True))
            packed = pack(contents, name, depth + 1, has_code or branch.has_code)
            return (TAG, "object", packed, class_name(obj)) if is_own_record(obj) else (TAG, "object", packed)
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


def is_own_record(obj: Any) -> bool:
    """One that a framework opens may have fields that are not stored."""
    return is_record(type(obj)) and not registered_branch(obj)


def _pack_items(items: Iterable[tuple[Any, Any]], name: str, depth: int, has_code: bool) -> list[Any]:
    return [it if type(it) in SCALARS else pack(it, f"{name}/{key}", depth + 1, has_code) for key, it in items]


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
    if type(obj) is defaultdict and obj.default_factory in FACTORIES.values():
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
