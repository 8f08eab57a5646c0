"""Turns another library's tree into the entries that a save of it would give, so that a restore treats both alike."""

from __future__ import annotations

import io
import math
from collections import deque
from collections.abc import Callable
from typing import Any, TypeGuard

import numpy as np

from .. import _core
from .._errors import Error
from .._objects.containers import MAX_DEPTH, NAMESPACES, child_name, key_text
from .._objects.leaves import is_leaf
from .._objects.optimizer_layout import BARE, POSITION, members_of, settings_of, without_wrappers
from .._objects.values import SCALARS, TAG, Packed, pack
from .._reader import STRUCTURE
from .._state.parser import Parser
from .._state.structure import Structure, shell_of
from .contents import Contents, Unread, damaged
from .torch_tensors import View

_MOST_SHARED_ITEMS = 500_000
"""A pickle can refer to one container many times, and so describe a tree that is far larger than it is."""
_MOST_BYTES_IN_A_VALUE = 1 << 20


class Entries:
    """`read` gives the bytes of a whole tensor."""

    def __init__(self, contents: Contents, read: Callable[[Unread], bytes]) -> None:
        self.tensors: dict[str, Unread | np.ndarray[Any, Any]] = {}
        self.values: dict[str, bytes] = {}
        self.skipped: list[str] = []
        self._read = read
        self._structure = Structure(flattened=contents.is_flattened)
        self._plain = _plainness(contents.tree)
        self._add(contents.tree, "" if _items_of(contents.tree) is not None else Parser.leaf_name(""))
        self.structure = self._structure.encoded()
        if self.structure and not self.tensors:
            self._add_value(STRUCTURE, self.structure)

    def _add(self, obj: Any, name: str, is_slot: bool = False) -> None:
        obj = obj.unread() if type(obj) is View else obj
        items = _items_of(obj)
        if isinstance(obj, Unread | np.ndarray | bytearray):
            self._add_tensor(name, obj, is_slot)
        elif items is None and not _is_plain_leaf(obj):
            self.skipped.append(name)
        elif (parameters := _parameters_of(obj)) is not None and self._has_plain_settings(obj):
            self._add_optimizer(obj, name, parameters)
        elif items is None or (name and self._is_one_value(obj, items)):
            self._add_value(name, obj)
        else:
            self._structure.shells[name] = shell_of(obj)
            self._structure.keys[name] = {key_text(key): pack(key, name) for key in items}
            if name and self._plain[id(obj)]:
                self._structure.split[name] = None
            for key, item in items.items():
                self._add(item, self._child(name, key))

    def _is_one_value(self, container: Any, items: dict[Any, Any]) -> bool:
        """A dict within it may be the state of an object, such as a scheduler, which needs an entry of its own.

        A format that has only leaves gives all dicts by key, so that the live ones can supply what it lost.
        """
        if not self._plain[id(container)] or any(map(_has_a_dict, items.values())):
            return False
        return not (self._structure.flattened and items and type(container) is dict)

    def _child(self, name: str, key: Any) -> str:
        if not (child := child_name(name, key)):
            raise Error("unsupported", "a key at the top of its tree is empty, and so can name no entry")
        return child

    def _claim(self, name: str) -> str:
        if name in self.tensors or name in self.values:
            raise Error("unsupported", f"two of its entries would be named {name!a}")
        if "\0" in name or name.encode(errors="replace").decode() != name:
            raise Error("unsupported", f"the name {name!a} is not UTF-8 text")
        return name

    def _add_value(self, name: str, value: Any) -> None:
        self.values[self._claim(name)] = _core.encode_value(pack(value, name))

    def _add_tensor(self, name: str, tensor: Any, is_slot: bool) -> None:
        library = tensor.library if isinstance(tensor, Unread) else "numpy"
        if isinstance(tensor, bytearray):
            library, tensor = "bytearray", np.frombuffer(tensor, np.uint8)
        self.tensors[self._claim(name)] = tensor
        if not is_slot:  # which is made like its parameter
            self._structure.leaves[name] = ("torch", "cpu", None, None) if library == "torch" else (library,)

    def _has_plain_settings(self, optimizer: dict[Any, Any]) -> bool:
        settings = (it for group in optimizer["param_groups"] for it in group.values())
        return all(self._plain.get(id(it), _is_plain_leaf(it) or isinstance(it, View | Unread)) for it in settings)

    def _add_optimizer(self, optimizer: dict[Any, Any], name: str, parameters: list[tuple[str, str, int]]) -> None:
        """In the layout of torch/_optimizer.py."""
        groups = optimizer["param_groups"]
        members = list(map(members_of, groups))
        is_named = all("param_names" in it for it in groups)
        self._structure.parameters[name] = {it: it if is_named else None for _, it, _ in parameters}
        settings = [{**self._whole(settings_of(group)), POSITION: position} for position, group in enumerate(groups)]
        # A group without parameters has no entry to keep its settings in.
        notes = [it if it["params"] else it | pack(own, name) for it, own in zip(members, settings, strict=True)]
        self._structure.leaves[name] = "torch", BARE, notes
        encoded = [_core.encode_value(pack(it, name)) for it in settings]
        unclaimed = {key_text(key): (key, slots) for key, slots in optimizer.get("state", {}).items()}
        for key, parameter, group in parameters:
            self.values[self._claim(child_name(name, f"param_groups/{parameter}"))] = encoded[group]
            for slot, it in unclaimed.pop(key, (key, {}))[1].items():
                self._add(it, child_name(name, f"state/{parameter}/{key_text(slot)}"), is_slot=True)
        other = {key: it for key, it in optimizer.items() if key not in ("state", "param_groups")}
        if other := other | ({"state": dict(unclaimed.values())} if unclaimed else {}):
            try:
                self._add_value(child_name(name, "other"), self._whole(other))
            except Error:
                self.skipped.append(child_name(name, "other"))

    def _whole(self, obj: Any) -> Any:
        """With its tensors read, for what a restore takes as one value, such as a learning rate."""
        obj = obj.unread() if type(obj) is View else obj
        if isinstance(obj, Unread):
            if math.prod(obj.shape) * _core.dtype_width(obj.dtype) > _MOST_BYTES_IN_A_VALUE:
                raise Error("unsupported", "a large tensor stands among an optimizer's settings")
            return Packed((TAG, "array", obj.library, "", obj.dtype, obj.shape, self._read(obj)))
        if type(obj) is dict:
            return {key: self._whole(it) for key, it in obj.items()}
        return type(obj)(map(self._whole, obj)) if type(obj) in (list, tuple) else obj


def _items_of(obj: Any) -> dict[Any, Any] | None:
    if _is_dict(obj):
        return obj
    if isinstance(obj, list | tuple | deque | set | frozenset):
        return dict(enumerate(obj))
    return vars(obj) if isinstance(obj, NAMESPACES) else None


def _is_dict(obj: Any) -> TypeGuard[dict[Any, Any]]:
    """One whose keys can name entries."""
    return isinstance(obj, dict) and all(map(_is_key, obj))


def _is_key(key: Any) -> bool:
    return all(map(_is_key, key)) if type(key) is tuple else type(key) in SCALARS or isinstance(key, np.integer)


def _is_plain_leaf(obj: Any) -> bool:
    return type(obj) in SCALARS or isinstance(obj, Packed | np.generic | io.BytesIO) or is_leaf(obj)


def _has_a_dict(container: Any) -> bool:
    return type(container) is dict or (type(container) in (list, tuple) and any(map(_has_a_dict, container)))


def _plainness(tree: Any) -> dict[int, bool]:
    """By the id of each container, whether all within it is plain data. Refuses a tree that has no end."""
    plain: dict[int, bool] = {}
    shared_items = 0

    def visit(obj: Any, depth: int) -> bool:
        nonlocal shared_items
        if (items := _items_of(obj)) is None:
            return _is_plain_leaf(obj)
        shared_items += len(items) if id(obj) in plain else 0
        if depth > MAX_DEPTH or shared_items > _MOST_SHARED_ITEMS:
            raise damaged(f"it contains itself, is nested more than {MAX_DEPTH} deep, or repeats itself without end")
        plain[id(obj)] = all([visit(it, depth + 1) for it in items.values()])  # noqa: C419 (it must visit all)
        return plain[id(obj)]

    visit(tree, 0)
    return plain


def _parameters_of(obj: Any) -> list[tuple[str, str, int]] | None:
    """For a torch optimizer's state dict: each parameter's key as text, its name, and its group."""
    groups, state = (obj.get("param_groups"), obj.get("state", {})) if isinstance(obj, dict) else (None, None)
    if not isinstance(groups, list) or not _is_dict(state):
        return None
    if not all(_is_dict(it) and isinstance(it.get("params"), list) for it in groups):
        return None
    keys = [(key, position) for position, group in enumerate(groups) for key in group["params"]]
    if not keys or not all(type(key) in (int, str) for key, _ in keys):
        return None
    slots = {key_text(key): it for key, it in state.items()}
    if not all(_is_dict(slots.get(str(key), {})) for key, _ in keys):
        return None
    names = [name for group in groups for name in group.get("param_names", group["params"])]
    if len(names) != len(keys) or not all(type(name) is str for name in names):
        names = [str(key) for key, _ in keys]
    return [(str(key), without_wrappers(name), group) for (key, group), name in zip(keys, names, strict=True)]
