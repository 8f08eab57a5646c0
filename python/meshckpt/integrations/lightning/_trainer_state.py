"""Between the dict that Lightning calls a checkpoint and a state of meshckpt.

Lightning stores rank 0's view of loops, callbacks and data, which may differ by rank. So all but weights and
optimizers is stored for each rank, and on another number of ranks all get rank 0's.
"""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch

from ..._engine import restore
from ..._errors import Error
from ..._mesh import Mesh
from ..._objects.containers import child_name
from ..._objects.optimizer_layout import without_wrappers
from ..._objects.values import is_plain
from ..._reader import Reader
from ..._whole import PerRank
from ...torch._dtensor import is_dtensor, memory_of
from ._reading import open_together, read_whole, top_key, warn

WEIGHTS = "state_dict"
OPTIMIZERS = "optimizer_states"
_PER_RANK = "per_rank"
_PLACES = "parameter_entries"
_SHARED = (WEIGHTS, OPTIMIZERS, "epoch", "global_step", "pytorch-lightning_version")
_HYPER_PARAMETERS = ("hyper_parameters", "datamodule_hyper_parameters")
_CLASSES = ("hparams_type", "datamodule_hparams_type")
_MOST_BYTES_PER_RANK = 1 << 20


def as_state(checkpoint: Mapping[str, Any], module: torch.nn.Module) -> dict[str, Any]:
    shared: dict[str, Any] = {}
    own: dict[str, Any] = {}
    for key, item in checkpoint.items():
        if key in _HYPER_PARAMETERS:
            own[key] = _storable(item)
        elif key == "callbacks":
            own[key] = {name: it for name, it in item.items() if not _holds_weights(it)}
            if large := {name: it for name, it in item.items() if name not in own[key]}:
                shared[key] = large
        elif key not in _CLASSES:
            (shared if key in _SHARED or (key != "loops" and _holds_weights(item)) else own)[key] = item
    if OPTIMIZERS in shared and (places := _unusual_places(shared, module)):
        shared[_PLACES] = places
    return {**shared, _PER_RANK: PerRank(own)}


def read_checkpoint(mesh: Mesh, path: Path, reader: Reader, with_weights: bool) -> dict[str, Any]:
    """Collective. All but the optimizers."""
    if _PER_RANK not in reader.per_rank_names:
        raise Error("mismatch", "it is no checkpoint of Lightning's Trainer", action=f"restore {path}")
    left_out = {_PER_RANK, _PLACES, OPTIMIZERS, *(() if with_weights else [WEIGHTS])}
    shared = read_whole(mesh, path, reader, lambda name: top_key(name) not in left_out)
    holder: PerRank[Any] = PerRank(None)
    is_resized = reader.metadata.ranks != mesh.size
    restore(
        path, {_PER_RANK: holder}, mesh=mesh, filter=_PER_RANK.__eq__, per_rank="read_all" if is_resized else "fail"
    )
    own = holder.by_rank[0] if holder.by_rank else holder.value
    for key in own.keys() & shared.keys():
        shared[key] = own[key] | shared[key]
    return own | shared


def restore_optimizers(mesh: Mesh, path: Path, module: torch.nn.Module, optimizers: Sequence[Any]) -> None:
    """Collective. The parameters stand beside them where they stood at the save, only to give the slots their names."""
    reader = open_together(mesh, path)

    def state() -> dict[str, Any]:
        places = reader.get(_PLACES, {})
        named = {places.get(name, child_name(WEIGHTS, name)): it for name, it in _parameters(module).items()}
        return {name: it for name, it in named.items() if name} | {OPTIMIZERS: list(optimizers)}

    restore(path, state, mesh=mesh, validation="exact_up_to_dtype", filter=lambda name: top_key(name) == OPTIMIZERS)


def count_optimizers(reader: Reader) -> int | None:
    """None if only weights were saved."""
    names = [name.split("/") for name in reader if top_key(name) == OPTIMIZERS]
    return len({it[1] for it in names if len(it) > 1}) if names else None


def warn_of_rank_0s_data(mesh: Mesh, checkpoint: Mapping[str, Any], datamodule: Any) -> None:
    has_loaders = "combined_loader" in checkpoint["loops"]["fit_loop"]["state_dict"]
    if has_loaders or type(datamodule).__qualname__ in checkpoint:
        warn(
            mesh,
            "the number of ranks has changed, so every rank's data loader and data module get the state of rank 0's. "
            "If that is a position in one rank's share of the data, this epoch repeats some samples and skips others",
        )


def _parameters(module: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {without_wrappers(name): it for name, it in module.named_parameters()}


def _unusual_places(shared: Mapping[str, Any], module: torch.nn.Module) -> dict[str, str | None]:
    """The entry of each parameter that a hook has renamed, moved or dropped, as averaging the weights does."""
    tensors = reversed(list(_tensors_in(shared, "")))  # of tied weights, the first name counts
    entries = {memory_of(it): name for name, it in tensors}
    found = {name: entries.get(memory_of(it)) for name, it in _parameters(module).items()}
    return {name: entry for name, entry in found.items() if entry != child_name(WEIGHTS, name)}


def _tensors_in(item: Any, name: str) -> Iterator[tuple[str, torch.Tensor]]:
    if isinstance(item, torch.Tensor):
        yield name, item
    elif isinstance(item, Mapping | list | tuple):
        for key, child in item.items() if isinstance(item, Mapping) else enumerate(item):
            yield from _tensors_in(child, child_name(name, key))


def _storable(hyper_parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Resuming needs none of them, and `save_hyperparameters` takes in whatever a constructor gets."""
    kept = {key: it for key, it in hyper_parameters.items() if torch.is_tensor(it) or is_plain(it, by_key=True)}
    if others := [key for key in hyper_parameters if key not in kept]:
        message = f"meshckpt pickles nothing, so it leaves out these hyperparameters: {', '.join(others)}"
        warnings.warn(f"{message}  (give them to load_from_checkpoint)", RuntimeWarning, stacklevel=1)
    return kept


def _holds_weights(item: Any) -> bool:
    """As a callback that averages the model does."""
    tensors = [it for _, it in _tensors_in(item, "")]
    return any(map(is_dtensor, tensors)) or sum(it.numel() * it.element_size() for it in tensors) > _MOST_BYTES_PER_RANK
