"""Progress callbacks."""

from __future__ import annotations

import inspect
import sys
import time
from collections.abc import Callable
from typing import TextIO

_BAR_WIDTH = 30
_SECONDS_BETWEEN_REDRAWS = 0.1
_SECONDS_BETWEEN_LINES = 5.0

world_rank = 0
"""Set by each new mesh, since a callback may run on a thread that must not ask MPI."""


def with_all_fields(callback: Callable[..., object]) -> Callable[[int, int, int], object]:
    """Only a callback that names `job_bytes_total` gets it, whatever other arguments it could take."""
    try:
        names_it = "job_bytes_total" in inspect.signature(callback).parameters
    except (TypeError, ValueError):
        names_it = False
    if names_it:
        return lambda done, total, job_total: callback(done, total, job_bytes_total=job_total)
    return lambda done, total, _: callback(done, total)


class ProgressBar:
    """A `progress` callback that draws a bar on standard error. One serves any number of calls, one after the other.

    Only the job's rank 0 draws, unless `show` says otherwise. Its share of the work stands for that of all ranks. Where
    the output is no terminal, as in a batch job, it writes a line every few seconds and one at the end.
    """

    def __init__(self, label: str = "checkpoint", *, show: bool | None = None, file: TextIO | None = None) -> None:
        self._label = label
        self._show = show
        self._file = file
        self._done: int | None = None
        self._began = self._drawn = 0.0

    def __call__(self, bytes_done: int, bytes_total: int, job_bytes_total: int | None = None) -> None:
        if not (world_rank == 0 if self._show is None else self._show):
            return
        now = time.monotonic()
        if self._done is None or bytes_done < self._done:
            self._began = self._drawn = now
        finished = bytes_done == bytes_total
        self._done = None if finished else bytes_done
        file = self._file or sys.stderr
        in_place = file.isatty()
        if finished or now - self._drawn >= (_SECONDS_BETWEEN_REDRAWS if in_place else _SECONDS_BETWEEN_LINES):
            self._drawn = now
            share = 1.0 if finished else bytes_done / bytes_total
            bar = ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH, "-")
            size = _size(bytes_total if job_bytes_total is None else job_bytes_total)
            line = f"{self._label} [{bar}] {int(100 * share):3d}% of {size}, {now - self._began:.1f} s"
            end = "" if in_place and not finished else "\n"
            print(f"\r{line}" if in_place else line, end=end, file=file, flush=True)


def _size(count: int) -> str:
    power = min((count.bit_length() - 1) // 10, 4)
    return f"{count / 1024**power:.1f} {'KMGT'[power - 1]}iB" if power > 0 else f"{count} B"
