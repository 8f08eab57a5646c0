"""Optimizer state, stored by parameter so that ranks and pipeline stages can hold any of them:

NAME/state/PARAMETER/SLOT       a tensor, a value, or the entries within it
NAME/param_groups/PARAMETER     a value: the settings of its group, and the group's position
NAME/other                      a value, if the state dict holds anything more
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import torch

from .._errors import Error, concerning
from .._objects.classes import class_name
from .._objects.containers import accessor_of, child_name
from .._objects.optimizer_layout import BARE, POSITION, members_of, settings_of
from .._objects.unpacking import Unpacker
from .._objects.values import pack
from .._reader import StoredTensor
from .._state.nodes import Entries, GroupNode, Node, Outcome, ValueNode
from .._state.parser import Parser
from .._state.stored import Stored
from .._state.survey import Answers
from ._parameters import Parameter, find_tensors, name_parameters
from ._slots import describe_slots, new_slot_like, node_of, node_to_fill, node_to_save, survives_loading, with_dtypes_of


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


def _own_names(group: dict[str, Any]) -> list[Any]:
    names, count = group.get("param_names", ()), len(group["params"])
    return list(map(str, names)) if len(names) == count else [None] * count


def blank_state(note: Any) -> dict[str, Any]:
    """The state dict of an optimizer that an object has yet to make."""
    return {"state": {}, "param_groups": list(map(members_of, note[2]))}


class _SlotsNode(GroupNode):
    """The slots of all parameters. `keys` has those of each, under the name that they continue."""

    def __init__(self, name: str, keys: dict[str, list[Any]], parts: Sequence[Node]) -> None:
        super().__init__(name, parts)
        self._keys = keys

    def survey(self, answers: Answers) -> None:
        for prefix, keys in self._keys.items():
            if odd := [key for key in keys if not isinstance(key, str) or "/" in key]:
                raise Error("unsupported", f'the slot {odd[0]!r} is not named by a str without "/"', prefix)
            if answers.mesh.size > 1:
                answers.add("slots", prefix, keys)
        super().survey(answers)


class OptimizerNode(Node):
    """An optimizer, or a bare state dict of one. With `may_be_lacking`, a fresh job need not have that dict."""

    def __init__(
        self,
        name: str,
        state: dict[str, Any],
        optimizer: torch.optim.Optimizer | None,
        parser: Parser,
        may_be_lacking: bool = False,
    ) -> None:
        self.name = name
        self._state = state
        self._optimizer = optimizer
        self._parser = parser
        self._may_be_lacking = may_be_lacking
        self._named: bool | None = None
        self._parameters: list[Parameter] = []
        self._settings: dict[int | str, Node] = {}
        self._slots: dict[int | str, dict[str, Node]] = {}
        self._other: Node | None = None
        self._empty_groups: dict[int, dict[str, Any]] = {}

    def survey(self, answers: Answers) -> None:
        if not self._name_parameters():
            shapes = [None if it.tensor is None else tuple(it.tensor.shape) for it in self._parameters]
            answers.positional.append(f"{self.name} {shapes} beside {sorted(self._parser.arrays)}")
        if not answers.saving:
            _SlotsNode(self.name, self._slot_keys(), ()).survey(answers)
            return
        if self._may_be_lacking:
            members = list(map(members_of, self._state["param_groups"]))
            answers.add("leaves", self.name, ("torch", BARE, members))
        own_names = (name for it in self._state["param_groups"] for name in _own_names(it))
        answers.add("parameters", self.name, dict(zip((it.name for it in self._parameters), own_names, strict=True)))
        self.parts = [self._slots_to_save(answers)]
        super().survey(answers)

    def save(self, entries: Entries) -> None:
        super().save(entries)
        names: dict[int, list[str]] = {}
        for parameter in self._parameters:
            names.setdefault(parameter.group, []).append(self._settings_name(parameter))
        for group, its_names in names.items():
            with concerning(its_names[0]):
                entries.native.add_values(its_names, pack(self._group_settings(group), its_names[0]))
        if other := self._other_state():
            ValueNode(child_name(self.name, "other"), other).save(entries)

    def request(self, entries: Entries, stored: Stored) -> None:
        self._name_parameters()
        for parameter in self._parameters:
            self._settings[parameter.key] = ValueNode(
                self._settings_name(parameter), self._group_settings(parameter.group)
            )
            with concerning(self._slot_name(parameter)):
                self._slots[parameter.key] = self._slots_to_fill(parameter, stored)
        if self._other_state() or child_name(self.name, "other") in stored.values:
            self._other = ValueNode(child_name(self.name, "other"), self._other_state())
        slot_nodes = (node for nodes in self._slots.values() for node in nodes.values())
        for node in (*self._settings.values(), *slot_nodes, *filter(None, [self._other])):
            node.request(entries, stored)
        self._read_groups(stored)

    def finish(self, outcome: Outcome) -> Any:
        if not outcome.touched(self.name) and not self._empty_groups:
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

    def is_fixed(self) -> bool:
        return self._optimizer is not None

    def fits(self, stored: Stored) -> bool:
        return not stored.is_one_value(self.name)

    def takes(self, value: Any) -> bool:
        """Within a container of plain data, one that has no slots yet is saved as plain data."""
        return self._optimizer is None and is_optimizer_state(value)

    def _name_parameters(self) -> bool:
        """Once the whole state is parsed. False if they have only their positions."""
        if self._named is None:
            with concerning(self.name):
                self._parameters, self._named = self._find_parameters()
                _, origin = self._parser.origins.get(id(self._state), (None, None))
                if origin and len(self._parameters) == sum(len(it["params"]) for it in origin.param_groups):
                    find_tensors(self._parameters, origin)
            if stored := self._parser.stored:
                for parameter, name in zip(self._parameters, self._stored_names(stored), strict=True):
                    parameter.name = name
                if self._named and self._is_stored_by_position(stored):
                    self._named = False
                    for position, parameter in enumerate(self._parameters):
                        parameter.name = str(position)
        return self._named

    def _stored_names(self, stored: Stored) -> list[str]:
        """DCP names a parameter by its key in its module, wherever that module stands in the state."""
        prefix = child_name(self.name, "param_groups/")
        names = stored.without_regard_to_wrappers([prefix + it.name for it in self._parameters])
        if stored.structure.flattened and not any(it in stored.values for it in names):
            keys = stored.without_regard_to_wrappers([prefix + it.name.rpartition("/")[2] for it in self._parameters])
            names = keys if len(set(keys)) == len(keys) and any(it in stored.values for it in keys) else names
        return [name.removeprefix(prefix) for name in names]

    def _is_stored_by_position(self, stored: Stored) -> bool:
        """As the contents of a `torch.save` file are. Like `load_state_dict`, it asks for groups of the same sizes."""
        groups = {child_name(self.name, f"param_groups/{i}"): it.group for i, it in enumerate(self._parameters)}
        return (
            not any(self._settings_name(it) in stored.values for it in self._parameters)
            and set(stored.values.under(child_name(self.name, "param_groups"))) == set(groups)
            and all(stored.wanted(name) and stored.value(name)[POSITION] == group for name, group in groups.items())
        )

    def _find_parameters(self) -> tuple[list[Parameter], bool]:
        return name_parameters(self.name, self._state, self._optimizer, self._parser.arrays)

    def _settings_name(self, parameter: Parameter) -> str:
        return child_name(self.name, f"param_groups/{parameter.name}")

    def _slot_name(self, parameter: Parameter) -> str:
        return child_name(self.name, f"state/{parameter.name}")

    def _own_slots(self, parameter: Parameter) -> dict[str, Any]:
        return self._state["state"].get(parameter.key, {})

    def _group_settings(self, group: int) -> dict[str, Any]:
        return {**settings_of(self._state["param_groups"][group]), POSITION: group}

    def _other_state(self) -> dict[str, Any]:
        keys = {parameter.key for parameter in self._parameters}
        other = {key: value for key, value in self._state.items() if key not in ("state", "param_groups")}
        shared = {key: value for key, value in self._state["state"].items() if key not in keys}
        return {**other, "state": shared} if shared else other

    def _slot_keys(self) -> dict[str, list[Any]]:
        return {self._slot_name(it): list(self._own_slots(it)) for it in self._parameters}

    def _slots_to_save(self, answers: Answers) -> Node:
        keys = self._slot_keys()
        if len(keys) < len(self._parameters):
            raise Error("invalid_argument", "two of its parameters have the same name", self.name)
        names = [f"{prefix}/{key}" for prefix, its_keys in keys.items() for key in its_keys]
        slots = [slot for it in self._parameters for slot in self._own_slots(it).values()]
        tensors = dict(zip(keys, (it.tensor for it in self._parameters), strict=True))
        parser = self._parser  # the nodes must not refer to this one: a cycle would keep the state until a collection

        def parse(slot: Any, name: str) -> Node:
            if not isinstance(slot, torch.Tensor) and accessor_of(slot):
                answers.add("classes", name, class_name(slot))
            return node_to_save(name, slot, tensors.get(name.rpartition("/")[0]), parser)

        around = functools.partial(_SlotsNode, self.name, keys)
        if not self._named and answers.mesh.size > 1:
            answers.positional.append(describe_slots(names, slots, answers.mesh.rank, answers.mesh.size))
        label = keys, [getattr(it.tensor, "_spec", None) for it in self._parameters]
        remembered = parser.remembering(names, slots, label, parse, around, register=False)
        return remembered or around(list(map(parse, slots, names)))

    def _slots_to_fill(self, parameter: Parameter, stored: Stored) -> dict[str, Node]:
        """Exactly the stored slots: in the optimizer's own tensors where it has them, and else in new ones."""
        own, prefix = self._own_slots(parameter), self._slot_name(parameter)
        if self._settings_name(parameter) not in stored.values:
            own = own or (self._slots_for_adapters(parameter, stored) if stored.adapted else {})
            return {key: node_of(f"{prefix}/{key}", slot) for key, slot in own.items()}
        nodes = {key: node_of(f"{prefix}/{key}", it) for key, it in own.items() if not stored.wanted(f"{prefix}/{key}")}
        for key in dict.fromkeys(name[len(prefix) + 1 :].partition("/")[0] for name in stored.names.under(prefix)):
            name = f"{prefix}/{key}"
            is_slot = name in stored.names or name in stored.structure.shells or stored.leaf(name)
            if is_slot and stored.supplies(name) and stored.goes_here(name, key in own, held_by_some_decides=True):
                nodes[key] = node_to_fill(name, own.get(key), parameter, self._parser, stored)
        return nodes

    def _slots_for_adapters(self, parameter: Parameter, stored: Stored) -> dict[str, Any]:
        """Only an adapter of the caller's own can supply the parameter, so it asks for the slots of the others."""
        kinds: dict[str, StoredTensor | None] = {}
        for name in stored.names.under(child_name(self.name, "state")):
            kinds.setdefault(name.rpartition("/")[2], stored.tensors.get(name))
        return {key: None if other is None else new_slot_like(other, parameter) for key, other in kinds.items()}

    def _filled_slots(self, parameter: Parameter, outcome: Outcome) -> dict[str, Any]:
        own = self._own_slots(parameter)
        return {
            key: node.finish(outcome) if outcome.touched(node.name) else own[key]
            for key, node in self._slots[parameter.key].items()
            if outcome.touched(node.name) or key in own
        }

    def _read_groups(self, stored: Stored) -> None:
        """Finds groups that do not fit before anything changes, and the settings of groups that are empty here."""
        names = {it.key: self._settings[it.key].name for it in self._parameters}
        readable = {key: name for key, name in names.items() if name in stored.values and stored.wanted(name)}
        self._settings_by_group({key: stored.value(name) for key, name in readable.items()})
        empty = {position for position, group in enumerate(self._state["param_groups"]) if not group["params"]}
        for name in stored.values.under(child_name(self.name, "param_groups")) if empty else ():
            if stored.wanted(name) and (settings := stored.value(name))[POSITION] in empty:
                self._empty_groups.setdefault(settings.pop(POSITION), settings)
        note = stored.leaf(self.name) if empty and readable else None
        for group in note[2] if note else ():  # from another library's checkpoint
            if group.get(POSITION) in empty:
                settings = Unpacker(in_place=False).unpack(settings_of(group))
                self._empty_groups.setdefault(settings.pop(POSITION), settings)

    def _settings_by_group(self, by_key: dict[int | str, dict[str, Any]]) -> dict[int, dict[str, Any]]:
        first: dict[int, tuple[Parameter, dict[str, Any], str]] = {}
        for parameter in (it for it in self._parameters if it.key in by_key):
            settings = {key: value for key, value in by_key[parameter.key].items() if key != POSITION}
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
            {**settings.get(position, group), **members_of(group)}
            for position, group in enumerate(self._state["param_groups"])
        ]

    def _load(self, optimizer: torch.optim.Optimizer, restored: dict[str, Any]) -> None:
        slots = {it.key: restored["state"][it.key] for it in self._parameters if it.key in restored["state"]}
        sturdy = {key: {name: it for name, it in own.items() if survives_loading(it)} for key, own in slots.items()}
        optimizer.load_state_dict({**restored, "state": restored["state"] | sturdy})
        for parameter in (it for it in self._parameters if it.key in slots and it.tensor in optimizer.state):
            loaded, own = optimizer.state[parameter.tensor], slots[parameter.key]
            if isinstance(loaded, dict):
                withheld = {name: it for name, it in own.items() if name not in sturdy[parameter.key]}
                loaded.update(with_dtypes_of(own, dict(loaded)) | withheld)
