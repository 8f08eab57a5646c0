"""The two kinds of object that have others inside: containers, and objects that give and take their state."""

from __future__ import annotations

import argparse
import copy
import dataclasses
import enum
import functools
from collections import UserString, deque
from collections.abc import Callable, Mapping, MutableMapping, MutableSequence, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .._errors import Error
from .._frameworks import Branch, frameworks
from .arrays import is_array
from .leaves import is_leaf

MAX_DEPTH = 128
NAMESPACES = (argparse.Namespace, SimpleNamespace)

_ACCESSORS = (
    ("state_dict", "load_state_dict"),
    ("get_state", "set_state"),
    ("getstate", "setstate"),  # random.Random, and the module random
    ("get_rng_state", "set_rng_state"),  # the modules torch.random and torch.cuda
)


class Accessor(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


def accessor_of(obj: Any) -> Accessor | None:
    if obj is None or isinstance(obj, type) or type(obj) in (dict, list, tuple):
        return None
    for getter, setter in _ACCESSORS:
        if _has_method(obj, getter) and _has_method(obj, setter):
            return Accessor(getattr(obj, getter), getattr(obj, setter))
    if isinstance(obj, np.random.Generator):
        return Accessor(lambda: obj.bit_generator.state, lambda state: setattr(obj.bit_generator, "state", state))
    return None


def branch_of(obj: Any) -> Branch | None:
    if isinstance(obj, tuple):
        keys = getattr(obj, "_fields", range(len(obj)))
        return Branch(keys, obj, lambda children, _: tuple_like(obj, children))
    if isinstance(obj, list):
        return _mutable_branch(obj, range(len(obj)))
    if branch := registered_branch(obj):
        return branch
    if isinstance(obj, MutableMapping):
        return _mutable_branch(obj, list(obj))
    if isinstance(obj, deque | range | str | UserString | enum.Enum) or is_array(obj):
        return None
    if isinstance(obj, Mapping | Sequence):
        keys = list(obj) if isinstance(obj, Mapping) else range(len(obj))
        return Branch(keys, [obj[key] for key in keys], lambda new, in_place: refilled(obj, keys, new, in_place))
    return _record_branch(obj) if is_record(type(obj)) else None


def registered_branch(obj: Any) -> Branch | None:
    """Of a container that only a framework knows how to open."""
    if isinstance(obj, dict | list | tuple):
        return None
    return next((branch for framework in frameworks() if (branch := framework.branch(obj))), None)


def is_record(of: type) -> bool:
    return dataclasses.is_dataclass(of) or issubclass(of, NAMESPACES)


def is_code(obj: Any) -> bool:
    """Whether it is part of the program and no data: a function, a class, a sharding, or an object that holds nothing.

    Any other object, even one that can be called, may have a state, which must not get lost.
    """
    is_function = callable(obj) and (hasattr(obj, "__name__") or isinstance(obj, functools.partial))
    is_no_data = is_function or _holds_nothing(obj) or any(it.is_placement(obj) for it in frameworks())
    return is_no_data and not (accessor_of(obj) or is_array(obj) or is_leaf(obj) or branch_of(obj))


def takes_any_keys(obj: Any) -> bool:
    """Whether it is a container that `refilled` can give other keys."""
    is_container = isinstance(obj, Mapping | Sequence) and branch_of(obj) is not None
    return is_container and not hasattr(type(obj), "_fields") and not registered_branch(obj)


def refilled(container: Any, keys: Sequence[Any], children: Sequence[Any], in_place: bool) -> Any:
    """A container of the same class with just these children. A sequence has no use for the keys."""
    contents = dict(zip(keys, children, strict=True)) if isinstance(container, Mapping) else list(children)
    if not isinstance(container, MutableMapping | MutableSequence):
        return type(container)(contents)
    target = container if in_place else copy.copy(container)
    target.clear()
    (target.update if isinstance(target, MutableMapping) else target.extend)(contents)
    return target


def with_fields(record: Any, fields: Mapping[str, Any], in_place: bool) -> Any:
    """A dataclass or a namespace with these fields set. A frozen one is copied."""
    is_frozen = dataclasses.is_dataclass(record) and record.__dataclass_params__.frozen  # type: ignore[union-attr]
    target = record if in_place and not is_frozen else copy.copy(record)
    for key, value in fields.items():
        object.__setattr__(target, key, value)
    return target


def tuple_like(template: Any, items: Sequence[Any]) -> tuple[Any, ...]:
    return template._make(items) if hasattr(template, "_fields") else type(template)(items)


def child_name(parent: str, key: Any) -> str:
    """The name of an entry is its keys, joined by "/"."""
    text = key if type(key) is str else key_text(key)
    return f"{parent}/{text}" if parent else text


def too_deep(name: str) -> Error:
    shortened = "/".join(name.split("/")[:6]) + "/..."
    return Error("invalid_argument", f"it contains itself, or is nested more than {MAX_DEPTH} deep", shortened)


def unstorable(obj: Any, name: str) -> Error:
    return Error(
        "invalid_argument",
        f"cannot store a {type(obj).__module__}.{type(obj).__qualname__}, and nothing is pickled: "
        "give it as arrays and plain values, or give it state_dict and load_state_dict",
        name,
    )


def _holds_nothing(obj: Any) -> bool:
    """Whether `copy` would make it from its class alone."""
    of: Any = type(obj)
    if obj is None or isinstance(obj, int | float | str | bytes) or of.__reduce_ex__ is not object.__reduce_ex__:
        return False
    try:
        _, arguments, *state = obj.__reduce_ex__(2)
    except Exception:  # it holds what cannot be copied, such as a file
        return False
    return len(arguments) == 1 and arguments[0] is of and all(it is None for it in state)


def _has_method(obj: Any, name: str) -> bool:
    if callable(getattr(type(obj), name, None)):
        return True
    # A dict that offers its items as attributes may raise KeyError for one it lacks. Flax's Rngs answers to any name.
    return not isinstance(obj, Mapping) and callable(getattr(obj, name, None)) and not hasattr(obj, f"not_{name}")


def key_text(key: Any) -> str:
    if isinstance(key, enum.Enum):
        return key.name
    if isinstance(key, tuple):
        return "/".join(map(key_text, key))
    if key is None or isinstance(key, str | bytes | int | float | np.integer) or (is_leaf(key) and _has_own_text(key)):
        return str(key)
    raise Error("invalid_argument", f"a key of type {type(key).__name__} cannot name an entry: use a str or an int")


def _has_own_text(obj: Any) -> bool:
    """The default one has the address, which differs from process to process."""
    return " at 0x" not in str(obj)


def _record_branch(record: Any) -> Branch:
    declared = vars(record) if isinstance(record, NAMESPACES) else [it.name for it in dataclasses.fields(record)]
    keys = [key for key in declared if hasattr(record, key)]

    def rebuild(children: list[Any], in_place: bool) -> Any:
        return with_fields(record, dict(zip(keys, children, strict=True)), in_place)

    return Branch(keys, [getattr(record, key) for key in keys], rebuild, has_code=True)


def _mutable_branch(container: Any, keys: Sequence[Any]) -> Branch:
    before = [container[key] for key in keys]

    def rebuild(children: list[Any], in_place: bool) -> Any:
        target = container if in_place else copy.copy(container)
        for key, old, new in zip(keys, before, children, strict=True):
            if new is not old:
                target[key] = new
        return target

    return Branch(keys, before, rebuild)
