from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeVar

from . import _core, _log, _progress
from ._geometry import Box, Layout, LayoutLike
from ._options import DeviceOptions
from ._ranks.choice import Ranks, ranks_of
from ._reports import Setting

if TYPE_CHECKING:
    from typing_extensions import Unpack

T = TypeVar("T")

_DEFAULT_DEADLINE = 1800.0


class Communicator(Protocol):
    """An mpi4py communicator."""

    def py2f(self) -> int: ...


class ProcessGroup(Protocol):
    """A process group of `torch.distributed`."""

    def rank(self) -> int: ...
    def size(self) -> int: ...


class Mesh:
    """The ranks of a job, arranged row-major along named axes.

    Collective calls on one mesh must come in the same order on all ranks, one at a time.
    """

    def __init__(
        self,
        axes: Mapping[str, int] | None = None,
        *,
        comm: Communicator | ProcessGroup | Literal["world", "self"] = "world",
        deadline: float = _DEFAULT_DEADLINE,
        **device: Unpack[DeviceOptions],
    ) -> None:
        """Collective over `comm`. "world" is the ranks of mpirun or srun, for which it starts MPI if nobody has. Under
        any other launcher it is the processes of `torch.distributed` or `jax.distributed`, which must be initialised.

        `axes` gives each axis its size, and -1 takes the ranks that are left; by default there is one axis, "ranks".
        A call that makes no progress for `deadline` seconds prints its phase and ends the process with status 124.
        """
        self._ranks = ranks_of(comm, float(deadline))
        self._names_a_device = device.get("device") not in (None, -1)
        self._require_one_job()
        sizes = list(({"ranks": -1} if axes is None else axes).items())
        self._native = _core.Mesh(self._ranks.native, sizes, {"deadline": float(deadline), **device})
        self._surveys: dict[bytes, Any] = {}  # the latest, for _state/survey.py
        _log.follow_environment(self.settings["log"])
        _progress.world_rank = self._ranks.rank_in_job

    @property
    def rank(self) -> int:
        return self._native.rank()

    @property
    def size(self) -> int:
        return self._native.size()

    @property
    def axes(self) -> dict[str, int]:
        """The size of each axis, with -1 resolved."""
        return dict(self._native.axes())

    @property
    def settings(self) -> dict[str, Setting]:
        """The "deadline" and the "log" level that are in force."""
        return self._native.settings()

    def device(self) -> int:
        """Local. The CUDA device for this rank: the one named, else the current one, else one by node-local rank."""
        return self._native.device()

    def coordinate(self, axis: str) -> int:
        """This rank's position along one axis."""
        return self._native.coordinate(axis)

    def coordinates(self, rank: int | None = None) -> tuple[int, ...]:
        """The position of this rank, or of another, along every axis."""
        return tuple(self._native.coordinates(self.rank if rank is None else rank))

    def local_box(self, shape: Sequence[int], layout: LayoutLike, rank: int | None = None) -> Box:
        """The part of a tensor that this rank, or another, holds under `layout`."""
        return Box(*self._native.local_box(shape, Layout(layout).dimensions, self.rank if rank is None else rank))

    def replica_groups(self, layout: LayoutLike) -> list[list[int]]:
        """The sets of ranks that each hold one whole copy of a tensor under `layout`."""
        return self._native.replica_groups(Layout(layout).dimensions)

    def barrier(self, name: str) -> None:
        """Collective. Waits for all ranks, under the deadline. Raises on every rank if they give different names."""
        self._native.barrier(name)

    def together(self, action: str, work: Callable[[], T]) -> T:
        """Collective. Returns `work()`; if that raises on any rank, raises "cannot ACTION: ..." on every rank."""
        results: list[T] = []
        self._native.together(action, lambda: results.append(work()))
        return results[0]

    def _distinct(self, mine: bytes) -> dict[bytes, list[int]]:
        """Collective. Each answer that is not empty, with the ranks that gave it, in their order. It travels once."""
        return dict(sorted(self._native.distinct(mine), key=lambda it: it[1][0]))

    def _takes_any_gpu(self) -> bool:
        return not self._names_a_device and _core.device_count() > 0

    def _require_one_job(self) -> None:
        self._ranks.require_one_job()

    def __repr__(self) -> str:
        return f"Mesh({self.axes})"


def world_mesh() -> Mesh:
    """The mesh of calls that are given none."""
    return _mesh_over(ranks_of("world", _DEFAULT_DEADLINE))


@functools.cache
def _mesh_over(_world: Ranks) -> Mesh:
    """A new one once a framework has brought other processes together."""
    return Mesh()
