"""The two kinds of object that have others inside: containers, and objects that give and take their state."""

from __future__ import annotations

import copy
import enum
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._errors import Error
from .._frameworks import Branch, frameworks

MAX_DEPTH = 40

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
    if not isinstance(obj, dict):
        for framework in frameworks():
            if (branch := framework.branch(obj)) is not None:
                return branch
    return _mutable_branch(obj, list(obj)) if isinstance(obj, MutableMapping) else None


def tuple_like(template: Any, items: Sequence[Any]) -> tuple[Any, ...]:
    return template._make(items) if hasattr(template, "_fields") else type(template)(items)


def child_name(parent: str, key: Any) -> str:
    """The name of an entry is its keys, joined by "/"."""
    return f"{parent}/{_key_text(key)}" if parent else _key_text(key)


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


def _has_method(obj: Any, name: str) -> bool:
    if callable(getattr(type(obj), name, None)):
        return True
    # A dict that offers its items as attributes may raise KeyError for one it lacks. Flax's Rngs answers to any name.
    return not isinstance(obj, Mapping) and callable(getattr(obj, name, None)) and not hasattr(obj, f"not_{name}")


def _key_text(key: Any) -> str:
    if isinstance(key, enum.Enum):
        return key.name
    if isinstance(key, tuple):
        return "/".join(map(_key_text, key))
    if key is None or isinstance(key, str | bytes | int | float | np.integer):
        return str(key)
    raise Error("invalid_argument", f"a key of type {type(key).__name__} cannot name an entry: use a str or an int")


def _mutable_branch(container: Any, keys: Sequence[Any]) -> Branch:
    before = [container[key] for key in keys]

    def rebuild(children: list[Any], in_place: bool) -> Any:
        target = container if in_place else copy.copy(container)
        for key, old, new in zip(keys, before, children, strict=True):
            if new is not old:
                target[key] = new
        return target

    return Branch(keys, before, rebuild)
