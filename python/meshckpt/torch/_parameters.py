"""Finds out what an optimizer's parameters are called."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch

from .._objects.containers import child_name
from .._objects.optimizer_layout import without_wrappers
from ._dtensor import memory_of

_MODEL_KEY = "model/"
"""Left out of a parameter's name, which is then the one that torch's `get_optimizer_state_dict` gives it."""


@dataclass
class Parameter:
    key: int | str
    """In the optimizer's state dict."""
    group: int
    name: str
    """In the checkpoint."""
    tensor: torch.Tensor | None
    entry: str | None
    """Its own name in the state, if it is there."""


def name_parameters(
    name: str, state: dict[str, Any], optimizer: torch.optim.Optimizer | None, arrays: dict[str, Any]
) -> tuple[list[Parameter], bool]:
    """The parameters of the optimizer state called `name`, and whether they have names rather than positions.

    A parameter is named after its place in the state, as seen from the container of the optimizer. That tells apart the
    models of different ranks even if their own keys are equal. Failing that, the optimizer's own names count.
    """
    parent = name.rpartition("/")[0]
    groups = state["param_groups"]
    parameters = [Parameter(key, i, str(key), None, None) for i, group in enumerate(groups) for key in group["params"]]
    if optimizer is not None:
        find_tensors(parameters, optimizer)
        if _name_by_memory(parameters, parent, arrays):
            return parameters, True
    names = [key for group in groups for key in group.get("param_names", group["params"])]
    if len(names) != len(parameters) or not all(isinstance(it, str) for it in names):
        return parameters, False
    for parameter, own_name in zip(parameters, names, strict=True):
        parameter.name = without_wrappers(own_name)
        places = (child_name(parent, prefix + parameter.name) for prefix in (_MODEL_KEY, ""))
        parameter.entry = parameter.entry or next((it for it in places if it in arrays), None)
        if parameter.tensor is None and parameter.entry:
            parameter.tensor = arrays[parameter.entry]
    # Names that the state does not have may be those within one stage, and so as ambiguous as their integer keys.
    return parameters, all(it.entry or isinstance(it.key, str) for it in parameters)


def find_tensors(parameters: list[Parameter], optimizer: torch.optim.Optimizer) -> None:
    tensors = [tensor for group in optimizer.param_groups for tensor in group["params"]]
    for parameter, tensor in zip(parameters, tensors, strict=True):
        parameter.tensor = tensor


def _name_by_memory(parameters: list[Parameter], parent: str, arrays: dict[str, Any]) -> bool:
    """A state dict's tensors share their memory with the parameters. Of tied weights, the first name counts."""
    entries: dict[Hashable, str] = {}
    by_id = {id(it): entries.setdefault(memory, entry) for entry, it in arrays.items() if (memory := memory_of(it))}
    for parameter in parameters:
        parameter.entry = by_id.get(id(parameter.tensor)) or entries.get(memory_of(parameter.tensor))
    found = [parameter.entry for parameter in parameters if parameter.entry]
    if len(set(found)) != len(parameters):
        return False
    for parameter, entry in zip(parameters, found, strict=True):
        parameter.name = entry.removeprefix(f"{parent}/").removeprefix(_MODEL_KEY)
    return True
