"""Launches fault_job, and reads its journal."""

import os
import subprocess
import time
from dataclasses import dataclass, field
from pathlib import Path

RANKS = 3
# A job whose journal stands still for this long hangs: it is far past the job's own deadline.
PATIENCE_SECONDS = 40


@dataclass(frozen=True)
class Scenario:
    action: str
    mode: str = "direct"
    threads: str = "multiple"
    file_system: str = "full"
    romio: bool = False

    def __str__(self):
        notes = {"single": self.threads == "single", "bare": self.file_system == "bare", "romio": self.romio}
        return "/".join([self.action, self.mode, *(note for note, holds in notes.items() if holds)])


@dataclass(frozen=True)
class Line:
    rank: int
    kind: str
    fields: list


@dataclass
class Record:
    """The journal of one case."""

    case: str
    lines: list = field(default_factory=list)

    def find(self, kind):
        return next((line for line in self.lines if line.kind == kind), None)


@dataclass
class Ending:
    records: list
    status: int | None  # None if it hung
    output: str


class Launcher:
    def __init__(self, program, folder):
        self.program = program
        self.folder = Path(folder).resolve()
        self.launches = 0

    def run(self, scenario, cases, deadline):
        journal = self.folder / "journal"
        journal.write_text("")
        command = ["mpiexec", "-n", str(RANKS), self.program, self.folder, scenario.action, scenario.mode]
        command += [scenario.threads, scenario.file_system, str(deadline), *cases]
        self.launches += 1
        with (self.folder / "output").open("w+", errors="replace") as output:
            job = subprocess.Popen(
                command, env=self._environment(scenario), stdin=subprocess.DEVNULL, stdout=output, stderr=output
            )
            status = _wait(job, journal)
            output.seek(0)
            return Ending(_read_records(journal), status, output.read())

    def _environment(self, scenario):
        # What a killed Open MPI job leaves behind goes with the folder.
        settings = {"odls_base_sigkill_timeout": "0", "btl_vader_backing_directory": str(self.folder)}
        settings |= {"btl": "^openib,ofi,uct,tcp", "mtl": "^ofi,psm,psm2", "osc": "^ucx"}
        if scenario.romio:
            settings["io"] = "^ompio"
        return os.environ | {"TMPDIR": str(self.folder)} | {f"OMPI_MCA_{key}": value for key, value in settings.items()}


def _wait(job, journal):
    size, moved = 0, time.monotonic()
    while time.monotonic() - moved < PATIENCE_SECONDS:
        try:
            return job.wait(timeout=1)
        except subprocess.TimeoutExpired:
            if journal.stat().st_size != size:
                size, moved = journal.stat().st_size, time.monotonic()
    job.terminate()
    try:
        job.wait(timeout=10)
    except subprocess.TimeoutExpired:
        job.kill()
        job.wait()
    return None


def _read_records(journal):
    records = []
    for text in journal.read_text(errors="replace").splitlines():
        rank, _, rest = text.partition("\t")
        kind, *fields = rest.split("\t")
        if kind == "begin":
            records.append(Record(fields[0]))
        elif records and rank.isdigit():
            records[-1].lines.append(Line(int(rank), kind, fields))
    return records
