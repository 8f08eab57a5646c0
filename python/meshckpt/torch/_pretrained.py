"""Hugging Face's model folders, whose names and dtypes are seldom just those of the model."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, Any

import torch

from .. import _engine, _log
from .._mesh import Mesh, world_mesh
from .._options import RestoreOptions
from .._reader import PathLike
from .._reports import RestoreReport
from ._modules import Marked
from ._stages import Stages

if TYPE_CHECKING:
    from typing_extensions import Unpack

_NAMES_SHOWN = 8


def load_pretrained(
    model: Any, path: PathLike, *, mesh: Mesh | None = None, **options: Unpack[RestoreOptions]
) -> RestoreReport:
    """Collective. Fills a model, sharded or not, from a Hugging Face folder or a safetensors file.

    It casts to the model's dtypes, and takes names with or without the model's `base_model_prefix`. A weight that the
    file lacks is an error, unless it is tied to one that is there. Weights that the model lacks get a warning.
    """
    mesh = mesh or world_mesh()
    parts = model.parts if isinstance(model, Stages) else [model]
    parts = [it.module if isinstance(it, Marked) else it for it in parts]
    modules = [it for part in parts if isinstance(part, torch.nn.Module) for it in part.modules()]
    prefixes = {it.base_model_prefix for it in modules if hasattr(it, "base_model_prefix")}
    options = {**options, "validation": options.get("validation") or "contains_state_up_to_dtype"}
    report = _engine.run_restore(path, model, mesh, options, in_place=True, wrappers=prefixes)

    expected = {pattern for it in modules for pattern in getattr(it, "_keys_to_ignore_on_load_unexpected", None) or ()}
    unused = [name for name in report.ignored if not any(re.search(pattern, name) for pattern in expected)]
    if unused and mesh.rank == 0:
        more = f" and {len(unused) - _NAMES_SHOWN} more" if len(unused) > _NAMES_SHOWN else ""
        _log.emit("warning", f"the model has no place for the stored {', '.join(unused[:_NAMES_SHOWN])}{more}", {})
    return report
