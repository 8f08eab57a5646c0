"""A checkpoint's entries as the state dict that a program would have handed to DCP."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping
from typing import Any

from .._objects.containers import child_name
from .._objects.optimizer_layout import POSITION
from .._objects.values import pack
from .._state.stored import Names
from .._state.structure import Structure
from .._tree import as_tree

LARGEST_TUPLE = 64 << 20
"""DCP pickles a tuple whole, with its tensors. One with more bytes than this becomes a list, to bound the memory."""

_Path = tuple[str, ...]
"""A parameter's name, cut at each "/"."""


class StateDict:
    def __init__(self, tensors: Mapping[str, Any], values: Mapping[str, Any], structure: Structure) -> None:
        """Of a tensor it needs only `nbytes`."""
        self.left_out: list[str] = []
        self.by_position: list[str] = []
        """The optimizers whose parameters have no names."""
        self._tensors = tensors
        self._names = Names([*tensors, *values])
        self._structure = structure
        # A container that was empty on some ranks is stored beside the contents that it had on others.
        entries = {name: it for name, it in values.items() if not (_is_empty(it) and self._names.any_under(name))}
        tree = as_tree({**entries, **tensors}, dataclasses.replace(structure, shells=dict(self._sequences())))
        self.tree = self._with_optimizers(tree if isinstance(tree, dict) else dict(enumerate(tree)), "")

    def _sequences(self) -> Iterator[tuple[str, Any]]:
        """All other containers become dicts. So does a list with gaps, whose items would else change their names."""
        for name, shell in self._structure.shells.items():
            items = (child_name(name, it) for it in self._structure.keys.get(name, ()))
            if shell in ([], ()) and all(map(self._names.reach, items)):
                size = sum(self._tensors[it].nbytes for it in self._names.under(name) if it in self._tensors)
                yield name, shell if size <= LARGEST_TUPLE else []

    def _with_optimizers(self, node: Any, name: str) -> Any:
        if type(node) not in (dict, list) or not self._names.any_under(name):
            return node
        if isinstance(node, list):
            return [self._with_optimizers(it, child_name(name, key)) for key, it in enumerate(node)]
        if node.keys() <= {"state", "param_groups", "other"} and (settings := _settings(node.get("param_groups"))):
            return self._optimizer(node, name, settings)
        return {key: self._with_optimizers(it, child_name(name, key)) for key, it in node.items()}

    def _optimizer(self, ours: dict[str, Any], name: str, settings: dict[_Path, dict[str, Any]]) -> dict[str, Any]:
        """From the layout of torch/_optimizer.py to that of `get_optimizer_state_dict`."""
        members = {tuple(it.split("/")): own for it, own in self._structure.parameters.get(name, {}).items()}
        paths = [it for it in members if it in settings] + sorted(settings.keys() - members.keys(), key=_by_number)
        keys = self._keys_of_parameters(name, paths)
        self.by_position += [name] if isinstance(keys[0], int) else []
        pairs = zip(keys, paths, strict=True)
        other = dict(ours.get("other", {}))
        state = dict(other.pop("state", {}))
        groups: dict[int, dict[str, Any]] = {}
        first_settings: dict[int, str] = {}
        for key, path in sorted(pairs) if isinstance(keys[0], int) else pairs:
            if slots := _find(ours.get("state"), path):
                state[key] = slots
            own = dict(settings[path])
            position, text = own.pop(POSITION), repr(pack(own, name))
            if text != first_settings.setdefault(position, text):  # pipeline stages each have a group 0
                self.left_out.append(child_name(name, "/".join(["param_groups", *path])))
            group = groups.setdefault(position, own | {"params": []})
            group["params"].append(key)
            if members.get(path) is not None:
                group.setdefault("param_names", []).append(members[path])
        return {"state": state, "param_groups": _without_gaps(groups), **other}

    def _keys_of_parameters(self, optimizer: str, paths: list[_Path]) -> list[Any]:
        """Names within the model, whatever its own key is. Or positions, if the parameters had no names."""
        are_numbers = all(len(it) == 1 and re.fullmatch("0|[1-9][0-9]{0,17}", it[0]) for it in paths)
        if are_numbers and child_name(optimizer.rpartition("/")[0], f"model/{paths[0][0]}") not in self._tensors:
            return [int(it[0]) for it in paths]
        while len({it[0] for it in paths}) == 1 and all(len(it) > 1 for it in paths):
            paths = [it[1:] for it in paths]
        return [".".join(it) for it in paths]


def _settings(node: Any, path: _Path = ()) -> dict[_Path, dict[str, Any]]:
    """Empty unless `node` holds nothing but the settings of parameters."""
    if not isinstance(node, dict) or not all(isinstance(key, str) for key in node):
        return {}
    if path and type(node.get(POSITION)) is int:
        return {path: node} if 0 <= node[POSITION] < 1 << 20 else {}
    parts = [_settings(it, (*path, key)) for key, it in node.items()]
    return {key: it for part in parts for key, it in part.items()} if all(parts) else {}


def _without_gaps(groups: dict[int, dict[str, Any]]) -> list[dict[str, Any]]:
    return [groups.get(position, {"params": []}) for position in range(max(groups) + 1)]


def _find(node: Any, path: _Path) -> Any:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _by_number(path: _Path) -> list[Any]:
    """Puts layers.2 before layers.10."""
    parts = re.split("([0-9]+)", "/".join(path))
    return [(len(it), it) if position % 2 else it for position, it in enumerate(parts)]


def _is_empty(value: Any) -> bool:
    return isinstance(value, dict | list | tuple) and not value
