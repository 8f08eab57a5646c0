"""What concerns the whole process: whether it is part of the job that MPI sees, and how it ends."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable

from .. import _core
from .._errors import Error
from .._frameworks import frameworks

# Launchers that can start several processes without MPI knowing: the variable that counts them, and the remedy.
_LAUNCHERS = {
    "WORLD_SIZE": "start it with mpirun or srun in place of torchrun, and call meshckpt.torch.init_process_group()",
    "SLURM_STEP_NUM_TASKS": "give srun an MPI plugin, such as --mpi=pmix",
    "PMI_SIZE": "use the mpirun of the MPI that meshckpt was built with",
    "OMPI_COMM_WORLD_SIZE": "use the mpirun of the MPI that meshckpt was built with",
}

before_exit: list[Callable[[], None]] = []
"""Local clean-ups. They, and what they refer to, outlive the interpreter."""

_importer = os.getpid()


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


def _uncaught_exception() -> BaseException | None:
    """The exception that ended the main script, if one did."""
    trace = getattr(sys, "last_traceback", None)
    if trace is None or hasattr(sys, "ps1") or trace.tb_frame.f_back is not None:
        return None
    return sys.last_value if trace.tb_frame.f_code.co_name in ("<module>", "_run_module_as_main") else None


@atexit.register
def _prepare_exit() -> None:
    if os.getpid() == _importer:
        for clean_up in list(before_exit):
            clean_up()
        if "mpi4py.MPI" in sys.modules and _uncaught_exception() and sys.modules["mpi4py.MPI"].Is_initialized():
            _abort_in_place_of_finalize()
    _core.prepare_exit(before_exit)


def _abort_in_place_of_finalize() -> None:
    """mpi4py would call MPI_Finalize, and so wait for ranks that are waiting for this one."""
    from mpi4py import MPI, run

    if not MPI.Is_finalized() and MPI.COMM_WORLD.size > 1:
        run.set_abort_status(_uncaught_exception())
