"""What happens when the interpreter ends."""

from __future__ import annotations

import atexit
import os
import sys
from collections.abc import Callable

from .. import _core

before_exit: list[Callable[[], None]] = []
"""Local clean-ups. They, and what they refer to, outlive the interpreter."""

_importer = os.getpid()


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
