"""Which of a model's tensors a step holds: all, or of a PEFT model all but the frozen base."""

from __future__ import annotations

from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate

from ...torch import Marked

_CHUNK_BYTES = 1 << 24


def stored_weights(model: torch.nn.Module) -> Any:
    """The model as it stands in a state."""
    if not _adapters_of(model):
        return Marked(model, frozen=True)
    tensors = model.state_dict(keep_vars=True)
    buffers = set(map(id, model.buffers()))
    base = _base_of(model, tensors)
    # What is neither a parameter nor a buffer describes the quantization of the base.
    return {
        name: it
        for name, it in tensors.items()
        if name not in base and (isinstance(it, torch.nn.Parameter) or id(it) in buffers)
    }


def base_checksums(model: torch.nn.Module) -> dict[str, int]:
    """Collective under FSDP2. For each unquantized weight that is not stored, a number that no sharding changes."""
    if not _adapters_of(model):
        return {}
    sums = {}
    for name, weight in _base_of(model, model.state_dict(keep_vars=True)).items():
        local = (weight.to_local() if isinstance(weight, DTensor) else weight).detach()
        if type(local) is not torch.Tensor or not local.is_floating_point():
            continue
        chunks = local.reshape(-1).view(torch.uint8).split(_CHUNK_BYTES)  # `sum` widens all of its input first
        total = torch.stack([it.sum() for it in chunks]).sum()
        if isinstance(weight, DTensor):
            placements = [Replicate() if it.is_replicate() else Partial() for it in weight.placements]
            total = DTensor.from_local(total, weight.device_mesh, placements).full_tensor()
        sums[name] = int(total)
    return sums


def _adapters_of(model: torch.nn.Module) -> set[str]:
    return set(getattr(model, "peft_config", ()))


def _base_of(model: torch.nn.Module, tensors: dict[str, Any]) -> dict[str, torch.nn.Parameter]:
    """An adapter may have frozen weights too. Those have its name in theirs."""
    adapters = _adapters_of(model)
    return {
        name: it
        for name, it in tensors.items()
        if isinstance(it, torch.nn.Parameter) and not it.requires_grad and adapters.isdisjoint(name.split("."))
    }
