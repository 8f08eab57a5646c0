"""JAX: pytrees of `jax.Array`, in place of Orbax. A `meshckpt.Checkpointer` takes the same trees."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import jax  # noqa: F401 (the walk over a state knows the frameworks that have been imported)

from .. import _engine
from .._mesh import Mesh
from .._options import RestoreOptions, SaveOptions
from .._reader import PathLike
from .._reports import SaveReport

if TYPE_CHECKING:
    from typing_extensions import Unpack

__all__ = ["restore", "save"]


def save(tree: Any, path: PathLike, *, mesh: Mesh | None = None, **options: Unpack[SaveOptions]) -> SaveReport:
    """Collective. Saves `tree` as the directory `path`, and returns when it is durable."""
    return _engine.save(path, tree, mesh=mesh, **options)


def restore(path: PathLike, target: Any, *, mesh: Mesh | None = None, **options: Unpack[RestoreOptions]) -> Any:
    """Collective. Returns a tree like `target`, with new arrays that have the shardings of the target's.

    Those may be abstract: `jax.ShapeDtypeStruct`. NumPy arrays in `target` are filled in place.
    """
    return _engine.run_restore(path, target, mesh, options, in_place=False).tree
