"""An optimizer's state dict with the keys `state.PARAMETER.SLOT` and `param_groups.PARAMETER.SETTING`.

torchtitan's optimizers give that, and so does torch's `flatten_optimizer_state_dict`.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

from .containers import MAX_DEPTH

SLOTS = "state."
_SETTINGS = "param_groups."


def is_flat_optimizer(obj: Any) -> bool:
    if not isinstance(obj, dict) or not obj:
        return False
    if not all(isinstance(key, str) and key.startswith((SLOTS, _SETTINGS)) for key in obj):
        return False
    if not all(1 < key.count(".") < MAX_DEPTH for key in obj):
        return False
    parameters = _settings_by_parameter(obj)
    slots = [key for key in obj if key.startswith(SLOTS)]
    parents = {key[:end] for key in slots for end, letter in enumerate(key) if letter == "."}
    return all(_parameter_of(key, parameters) and key not in parents for key in slots)


def nested(flat: dict[str, Any]) -> dict[str, Any]:
    """The usual state dict, by name. The keys do not tell of groups, so each parameter gets its own."""
    settings = _settings_by_parameter(flat)
    slots: dict[str, Any] = {}
    for key in (it for it in flat if it.startswith(SLOTS)):
        parameter = _parameter_of(key, settings)
        *parents, last = parameter, *key.removeprefix(f"{SLOTS}{parameter}.").split(".")
        functools.reduce(lambda within, it: within.setdefault(it, {}), parents, slots)[last] = flat[key]
    return {"state": slots, "param_groups": [{**it, "params": [name]} for name, it in settings.items()]}


def flattened(state: dict[str, Any]) -> dict[str, Any]:
    settings = {
        f"{_SETTINGS}{parameter}.{key}": value
        for group in state["param_groups"]
        for parameter in group["params"]
        for key, value in group.items()
        if key != "params"
    }
    return dict(_leaves(SLOTS, state["state"])) | settings


def _settings_by_parameter(flat: dict[str, Any]) -> dict[str, dict[str, Any]]:
    found: dict[str, dict[str, Any]] = {}
    for key in (it for it in flat if it.startswith(_SETTINGS)):
        parameter, _, setting = key.removeprefix(_SETTINGS).rpartition(".")
        found.setdefault(parameter, {}).update({} if setting == "param_names" else {setting: flat[key]})
    return found


def _parameter_of(key: str, parameters: dict[str, Any]) -> str:
    """Empty if it is none of them. A slot that is a dict has dots too, so the last dot need not end the name."""
    name = key.removeprefix(SLOTS).rpartition(".")[0]
    while name and name not in parameters:
        name = name.rpartition(".")[0]
    return name


def _leaves(prefix: str, slots: dict[Any, Any]) -> Iterator[tuple[str, Any]]:
    for key, slot in slots.items():
        yield from _leaves(f"{prefix}{key}.", slot) if isinstance(slot, dict) else [(f"{prefix}{key}", slot)]
