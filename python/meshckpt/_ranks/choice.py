"""What a mesh's `comm` stands for."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from .. import _core
from .._errors import Error
from .._frameworks import Job, frameworks
from .engines import HAS_MPI, HAS_UCX
from .launchers import jobs, mpi_has_launched, refuse_torchrun, require_one_job
from .meeting import meeting
from .over_ucx import connect


class Ranks(NamedTuple):
    native: int | _core.Group
    """An MPI communicator's Fortran handle, or a group."""
    rank_in_job: int = 0
    job_size: int | None = None
    """Of the job that they take themselves to be part of. None if the program has chosen them, whatever the job is."""

    def require_one_job(self) -> None:
        if self.job_size is not None:
            require_one_job(self.job_size, "MPI" if isinstance(self.native, int) else "this mesh")


# The processes of a job meet once.
_met: WeakKeyDictionary[object, int | _core.Group] = WeakKeyDictionary()
# It outlasts the framework's job, as MPI does: a program may save after `destroy_process_group`.
_world_without_mpi: Ranks | None = None
_lone_group = functools.cache(_core.lone_group)


def ranks_of(comm: Any, deadline: float) -> Ranks:
    """Collective over `comm`."""
    if comm == "world":
        return _world(deadline)
    if comm == "self":
        return _alone()
    if job := next((job for it in frameworks() if (job := it.job_of(comm))), None):
        return _part(job, deadline)
    if not hasattr(comm, "py2f"):
        kinds = '"world", "self", an mpi4py communicator or a torch ProcessGroup that this rank is a member of'
        hint = "  (give its get_group())" if hasattr(comm, "get_group") else ""
        raise Error("invalid_argument", f"comm is {kinds}, not {comm!r}{hint}")
    if not _core.mpi_is_started():
        raise Error("invalid_argument", "mpi4py has not started MPI, or uses another MPI library than meshckpt does")
    size = _core.start_mpi()  # refuses after MPI_Finalize
    if comm.py2f() == _core.self_handle():
        return _alone()
    refuse_torchrun()
    return Ranks(comm.py2f(), _core.world_rank(), size)


def _job_without_mpi() -> Job | None:
    """The framework's job, if it is not MPI's to serve."""
    job = next(iter(jobs()), None)
    if job is None or not HAS_UCX or mpi_has_launched(job):
        return None
    return job if job.size > 1 or _core.is_under_torchrun() else None


def _world(deadline: float) -> Ranks:
    global _world_without_mpi
    if job := _job_without_mpi():
        _world_without_mpi = Ranks(_connected(job, deadline), job.rank, job.size)
    elif jobs():
        _world_without_mpi = None
    if _world_without_mpi:
        return _world_without_mpi
    refuse_torchrun()
    if not HAS_MPI:
        return Ranks(_lone_group(), 0, 1)
    size = _core.start_mpi()
    return Ranks(_core.world_handle(), _core.world_rank(), size)


def _alone() -> Ranks:
    job = _job_without_mpi()
    if _core.mpi_is_started() or (HAS_MPI and not job and not _core.is_under_torchrun()):
        _core.start_mpi()
        return Ranks(_core.self_handle(), job.rank if job else _core.world_rank())
    return Ranks(_lone_group(), job.rank if job else 0)


def _part(job: Job, deadline: float) -> Ranks:
    if any(job.identity is whole.identity for whole in jobs()):
        return _world(deadline)
    if job.size == 1:
        return _alone()
    if whole := _job_without_mpi():
        return Ranks(_connected(job, deadline), whole.rank)
    world = _world(deadline)
    world.require_one_job()
    if job.identity not in _met:
        # The framework may number the processes otherwise than MPI does.
        with meeting(job, deadline) as ranks:
            members = ranks.exchange(_core.world_rank, lambda told: [told] * len(told))
            _met[job.identity] = _core.part_of_world(members)
    return Ranks(_met[job.identity], world.rank_in_job)


def _connected(job: Job, deadline: float) -> int | _core.Group:
    if job.identity not in _met:
        _met[job.identity] = connect(job, deadline)
    return _met[job.identity]
