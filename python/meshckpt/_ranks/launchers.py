"""What started this process. Refuses one that has peers which its mesh does not know."""

from __future__ import annotations

import os

from .. import _core
from .._errors import Error
from .._frameworks import Job, frameworks
from .engines import HAS_MPI, HAS_UCX

# By the variable that counts a launcher's processes, the remedy if MPI does not know them. torchrun comes first.
_LAUNCHERS = dict(reversed(_core.launcher_remedies().items()))
_MPI_RANK_VARIABLES = ("OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK", "PALS_RANKID")
_WITHOUT_MPI = (
    "this is the self-contained wheel, which cannot use a launcher's MPI, so initialise torch.distributed or "
    "jax.distributed first, or build meshckpt from source"
)
_WITHOUT_UCX = "this meshckpt was built without UCX, so install UCX and build it again, or start the job with mpirun"


def jobs() -> list[Job]:
    """Those of the frameworks that the program has imported, the largest first."""
    return sorted((job for it in frameworks() if (job := it.job())), key=lambda job: -job.size)


def mpi_has_launched(job: Job) -> bool:
    """It does not start MPI to find out: the children of one rank inherit its variables, and would all claim it."""
    if not HAS_MPI:
        return False
    if _core.mpi_is_started():
        return _core.start_mpi() >= job.size
    if _core.is_under_torchrun() or not any(variable in os.environ for variable in _MPI_RANK_VARIABLES):
        return False
    # A process that starts MPI by itself sets a rank's variable too, but no count.
    return (_core.launched_ranks() or 1) >= job.size


def refuse_torchrun() -> None:
    """Must come before MPI starts: under srun or mpirun, all of torchrun's children would claim its one rank."""
    if _core.is_under_torchrun() and (children := _count_in("LOCAL_WORLD_SIZE")) > 1:
        remedy = _LAUNCHERS["WORLD_SIZE"] if HAS_UCX else _WITHOUT_UCX
        raise _not_one_job(f"torchrun has started {children} processes that have not met", remedy)


def require_one_job(ranks: int, counter: str) -> None:
    """Raises if this process has peers besides the `ranks` that `counter` knows, who would write as if alone."""
    remedy = "make the mesh or the Checkpointer after it is initialised, with the processes of one launch"
    counts = [(job.framework, job.size, remedy if HAS_UCX else _WITHOUT_UCX) for job in jobs()]
    if ranks == 1:
        counts += [(name, _count_in(name), it if HAS_MPI else _WITHOUT_MPI) for name, it in _LAUNCHERS.items()]
    for other, processes, remedy in counts:
        if processes not in (1, ranks):
            raise _not_one_job(
                f"{other} counts {processes} processes in this job, but {counter} counts {ranks}", remedy
            )


def _count_in(variable: str) -> int:
    text = os.environ.get(variable, "")
    return max(int(text), 1) if text.isdecimal() else 1


def _not_one_job(cause: str, remedy: str) -> Error:
    return Error(
        "invalid_argument", f'{cause}: {remedy}. A process that is meant to work alone takes Mesh(comm="self")'
    )
