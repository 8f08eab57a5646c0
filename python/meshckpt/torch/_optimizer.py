"""Optimizer state, stored by parameter so that ranks and pipeline stages can hold any of them:

NAME/state/PARAMETER/SLOT       a tensor or a value
NAME/param_groups/PARAMETER     a value: the settings of its group, and the group's position
NAME/other                      a value, if the state dict holds anything more
"""

from __future__ import annotations

from typing import Any

import torch

from .._errors import Error, concerning
from .._objects.containers import child_name
from .._objects.values import pack
from .._reader import StoredTensor
from .._state.nodes import Entries, Node, Outcome, ValueNode
from .._state.stored import Stored
from ._parameters import Parameter, name_parameters
from ._slots import describe_slot, new_slot, new_slot_like, slot_node

_MEMBERS = ("params", "param_names")
_POSITION = "param_group"


def is_optimizer_state(obj: Any) -> bool:
    if not isinstance(obj, dict) or "state" not in obj or "param_groups" not in obj:
        return False
    state, groups = obj["state"], obj["param_groups"]
    return (
        isinstance(state, dict)
        and isinstance(groups, list)
        and all(isinstance(group, dict) and isinstance(group.get("params"), list) for group in groups)
        and all(type(key) in (int, str) for group in groups for key in group["params"])
        and all(isinstance(state.get(key, {}), dict) for group in groups for key in group["params"])
    )


class OptimizerNode(Node):
    """An optimizer, or a bare state dict of one."""

    def __init__(self, name: str, state: dict[str, Any], optimizer: torch.optim.Optimizer | None) -> None:
        self.name = name
        self._state = state
        self._optimizer = optimizer
        self._parameters: list[Parameter] = []
        self._settings: dict[int | str, Node] = {}
        self._slots: dict[int | str, dict[str, Node]] = {}
        self._other: Node | None = None
        self._empty_groups: dict[int, dict[str, Any]] = {}

    def save(self, entries: Entries) -> None:
        named = self._name_parameters(entries)
        for parameter in self._parameters:
            self._settings_node(parameter).save(entries)
            for key, slot in self._own_slots(parameter).items():
                name = self._slot_name(parameter, key)
                slot_node(name, slot).save(entries)
                if not named and entries.mesh.size > 1:
                    entries.positional.append(f"{name} {describe_slot(slot, entries.mesh.rank, entries.mesh.size)}")
        if other := self._other_state():
            ValueNode(child_name(self.name, "other"), other).save(entries)

    def request(self, entries: Entries, stored: Stored) -> None:
        self._name_parameters(entries)
        for parameter in self._parameters:
            self._settings[parameter.key] = self._settings_node(parameter)
            with concerning(self._slot_name(parameter)):
                slots = self._slots_to_fill(parameter, entries, stored)
            self._slots[parameter.key] = {
                key: slot_node(self._slot_name(parameter, key), it) for key, it in slots.items()
            }
        if self._other_state() or child_name(self.name, "other") in stored.values:
            self._other = ValueNode(child_name(self.name, "other"), self._other_state())
        slot_nodes = (node for nodes in self._slots.values() for node in nodes.values())
        for node in (*self._settings.values(), *slot_nodes, *filter(None, [self._other])):
            node.request(entries, stored)
        self._read_groups(stored)

    def finish(self, outcome: Outcome) -> Any:
        if not outcome.touched(self.name):
            return self._optimizer or self._state
        detached = outcome.detached()
        other = dict(self._other.finish(detached)) if self._other else {}
        slots = other.pop("state", {})
        for parameter in self._parameters:
            filled = self._filled_slots(parameter, detached)
            # torch's set_optimizer_state_dict insists on every key that it handed out.
            if filled or (isinstance(parameter.key, str) and parameter.key in self._state["state"]):
                slots[parameter.key] = filled
        restored = {"state": slots, "param_groups": self._restored_groups(detached), **other}
        if self._optimizer is not None:
            with concerning(self.name):
                self._load(self._optimizer, restored)
            return self._optimizer
        if outcome.in_place:
            self._state.update(restored)
        return self._state if outcome.in_place else restored

    def _name_parameters(self, entries: Entries) -> bool:
        with concerning(self.name):
            self._parameters, named = name_parameters(self.name, self._state, self._optimizer, entries.arrays)
        if not named:
            tensors = sorted(name for name, array in entries.arrays.items() if isinstance(array, torch.Tensor))
            shapes = [None if it.tensor is None else tuple(it.tensor.shape) for it in self._parameters]
            entries.positional.append(f"{self.name} {shapes} beside {tensors}")
        return named

    def _slot_name(self, parameter: Parameter, key: str | None = None) -> str:
        prefix = child_name(self.name, f"state/{parameter.name}")
        if key is not None and (not isinstance(key, str) or "/" in key):
            raise Error("unsupported", f'the slot {key!r} is not named by a str without "/"', prefix)
        return prefix if key is None else f"{prefix}/{key}"

    def _own_slots(self, parameter: Parameter) -> dict[str, Any]:
        return self._state["state"].get(parameter.key, {})

    def _settings_node(self, parameter: Parameter) -> Node:
        group = self._state["param_groups"][parameter.group]
        settings = {key: value for key, value in group.items() if key not in _MEMBERS}
        return ValueNode(
            child_name(self.name, f"param_groups/{parameter.name}"), {**settings, _POSITION: parameter.group}
        )

    def _other_state(self) -> dict[str, Any]:
        keys = {parameter.key for parameter in self._parameters}
        other = {key: value for key, value in self._state.items() if key not in ("state", "param_groups")}
        shared = {key: value for key, value in self._state["state"].items() if key not in keys}
        return {**other, "state": shared} if shared else other

    def _slots_to_fill(self, parameter: Parameter, entries: Entries, stored: Stored) -> dict[str, Any]:
        """Exactly the stored slots: in the optimizer's own tensors where it has them, and else in new ones."""
        own, tensors = self._own_slots(parameter), stored.tensors
        if self._settings[parameter.key].name not in stored.values:
            return own or (self._slots_for_adapters(parameter, stored) if stored.adapted else {})
        slots = {key: slot for key, slot in own.items() if not stored.wanted(self._slot_name(parameter, key))}
        prefix = self._slot_name(parameter)
        for name in stored.names.under(prefix):
            key = name[len(prefix) + 1 :]
            if "/" in key or not stored.wanted(name):
                continue
            if name not in tensors:
                slots[key] = None
            elif isinstance(own.get(key), torch.Tensor):
                slots[key] = own[key]
            else:
                slots[key] = new_slot(key, tensors[name], parameter, tensors.get(parameter.entry or ""), entries)
        return slots

    def _slots_for_adapters(self, parameter: Parameter, stored: Stored) -> dict[str, Any]:
        """Only an adapter of the caller's own can supply the parameter, so it asks for the slots of the others."""
        kinds: dict[str, StoredTensor | None] = {}
        for name in stored.names.under(child_name(self.name, "state")):
            kinds.setdefault(name.rpartition("/")[2], stored.tensors.get(name))
        return {key: None if other is None else new_slot_like(other, parameter) for key, other in kinds.items()}

    def _filled_slots(self, parameter: Parameter, outcome: Outcome) -> dict[str, Any]:
        own = self._own_slots(parameter)
        return {
            key: node.finish(outcome) if node.name in outcome.filled else own[key]
            for key, node in self._slots[parameter.key].items()
            if node.name in outcome.filled or key in own
        }

    def _read_groups(self, stored: Stored) -> None:
        """Finds groups that do not fit before anything changes, and the settings of groups that are empty here."""
        names = {it.key: self._settings[it.key].name for it in self._parameters}
        readable = {key: name for key, name in names.items() if name in stored.values and stored.wanted(name)}
        self._settings_by_group({key: stored.value(name) for key, name in readable.items()})
        empty = {position for position, group in enumerate(self._state["param_groups"]) if not group["params"]}
        for name in stored.values.under(child_name(self.name, "param_groups")) if empty else ():
            if stored.wanted(name) and (settings := stored.value(name))[_POSITION] in empty:
                self._empty_groups.setdefault(settings.pop(_POSITION), settings)

    def _settings_by_group(self, by_key: dict[int | str, dict[str, Any]]) -> dict[int, dict[str, Any]]:
        first: dict[int, tuple[Parameter, dict[str, Any], str]] = {}
        for parameter in (it for it in self._parameters if it.key in by_key):
            settings = {key: value for key, value in by_key[parameter.key].items() if key != _POSITION}
            text = repr(pack(settings, self.name))
            other, _, other_text = first.setdefault(parameter.group, (parameter, settings, text))
            if text != other_text:
                cause = f"{other.name} and {parameter.name} are in one group, but were saved with different settings"
                raise Error("mismatch", cause, self.name)
        return {group: settings for group, (_, settings, _) in first.items()}

    def _restored_groups(self, outcome: Outcome) -> list[dict[str, Any]]:
        filled = {key: node.finish(outcome) for key, node in self._settings.items() if node.name in outcome.filled}
        settings = self._empty_groups | self._settings_by_group(filled)
        return [
            {**settings.get(position, group), **{key: group[key] for key in _MEMBERS if key in group}}
            for position, group in enumerate(self._state["param_groups"])
        ]

    def _load(self, optimizer: torch.optim.Optimizer, restored: dict[str, Any]) -> None:
        optimizer.load_state_dict(restored)
        # It casts slots to their parameter's dtype, which would round the float32 moments of bfloat16 weights.
        for parameter in self._parameters:
            loaded = optimizer.state.get(parameter.tensor, {})
            for key, slot in restored["state"].get(parameter.key, {}).items():
                now = loaded.get(key)
                if isinstance(slot, torch.Tensor) and isinstance(now, torch.Tensor) and now.dtype != slot.dtype:
                    loaded[key] = slot.to(now.device)
