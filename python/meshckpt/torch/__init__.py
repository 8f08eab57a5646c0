"""PyTorch: in place of `torch.distributed.checkpoint`. A `meshckpt.Checkpointer` takes the same state dicts.

Put models, optimizers and schedulers themselves into the state: `{"model": model, "optim": optimizer}`. Their state
dicts are then taken afresh for each call, and optimizer state is stored by parameter name.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from .. import _engine
from .._mesh import Mesh
from .._options import RestoreOptions, SaveOptions
from .._reader import PathLike
from .._reports import RestoreReport, SaveReport
from ._modules import Marked
from ._pretrained import load_pretrained
from ._process_group import init_process_group
from ._stages import Stages

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["Marked", "Stages", "init_process_group", "load", "load_pretrained", "save"]


def save(state_dict: Any, path: PathLike, *, mesh: Mesh | None = None, **options: Unpack[SaveOptions]) -> SaveReport:
    """Collective. Saves `state_dict` as the directory `path`, and returns when it is durable."""
    return _engine.save(path, state_dict, mesh=mesh, **options)


def load(
    state_dict: Any, path: PathLike, *, mesh: Mesh | None = None, **options: Unpack[RestoreOptions]
) -> RestoreReport:
    """Collective. Fills `state_dict` in place from `path`, whatever sharding saved it."""
    return _engine.restore(path, state_dict, mesh=mesh, **options)
