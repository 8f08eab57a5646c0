"""Refuses a process whose launcher has started peers that MPI does not know."""

from __future__ import annotations

import os

from .. import _core
from .._errors import Error
from .._frameworks import frameworks

# By the variable that counts a launcher's processes, the remedy if MPI does not know them. torchrun comes first.
_LAUNCHERS = dict(reversed(_core.launcher_remedies().items()))


def refuse_torchrun() -> None:
    """Needs no MPI, and must come first: under srun or mpirun, all of torchrun's children would claim its one rank."""
    if "TORCHELASTIC_RUN_ID" in os.environ and (children := _count_in("LOCAL_WORLD_SIZE")) > 1:
        raise _not_one_job(
            f"torchrun has started {children} processes that MPI does not know", _LAUNCHERS["WORLD_SIZE"]
        )


def require_one_job() -> None:
    """Raises if this process has peers that MPI does not know, who would all write as if each were alone."""
    refuse_torchrun()
    ranks = _core.start_mpi()
    counts = [count for framework in frameworks() if (count := framework.process_count())]
    if ranks == 1:
        counts += [(variable, _count_in(variable), remedy) for variable, remedy in _LAUNCHERS.items()]
    for counter, processes, remedy in counts:
        if processes not in (1, ranks):
            raise _not_one_job(f"{counter} counts {processes} processes in this job, but MPI counts {ranks}", remedy)


def _count_in(variable: str) -> int:
    text = os.environ.get(variable, "")
    return max(int(text), 1) if text.isdecimal() else 1


def _not_one_job(cause: str, remedy: str) -> Error:
    return Error(
        "invalid_argument", f'{cause}: {remedy}. A process that is meant to work alone takes Mesh(comm="self")'
    )
