"""The fault matrix: every fault at every file call of every scenario, on two ranks of three. Prints the counts."""

import argparse
import random
import re
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from launcher import Launcher, Scenario
from power_loss import find_violation, take_syncs_out

SCENARIOS = [
    Scenario("save", "collective"),
    Scenario("save", "collective", file_system="bare", romio=True),
    Scenario("save"),
    Scenario("overwrite", "collective"),
    Scenario("overwrite"),
    Scenario("overwrite", file_system="bare"),
    Scenario("step", "collective"),
    Scenario("step", file_system="bare"),
    Scenario("step", "background"),
    Scenario("step", "background", threads="single"),
    Scenario("restore"),
    Scenario("resume"),
    Scenario("roll_back"),
    Scenario("local_step", "background"),
    Scenario("local_step", "background", threads="single", file_system="bare"),
    Scenario("local_resume", "background"),
    Scenario("drain", "background"),
]
FAULTY_RANKS = (0, 1)
# These only a deadline can end, so a few calls of each scenario stand for all.
HANGS = ("stop", "stall", "skip")
FAULTS = ("kill", "ENOSPC", "EIO", "outage", "short", "EINTR", *HANGS)
OUTCOMES = ("succeeded", "same error", "deadline", "killed")
DEADLINE_MESSAGE = re.compile(r'missed its deadline: no progress for \S+ s in "[^"]+"')


def applies(fault, name, effect):
    if fault == "short":
        return effect in ("read", "write")
    return fault != "ENOSPC" or effect in ("write", "store", "names") or name == "close"


def is_fatal(case):
    return case.startswith(("kill", *HANGS))


def calls_of_action(trace, rank):
    start = next(at for at, line in enumerate(trace) if line.kind == "prepared")
    return [line.fields[:2] for line in trace[start:] if line.kind == "call" and line.rank == rank]


def choose_cases(trace, scenario, options):
    chance = random.Random(f"{options.seed} {scenario}")
    chosen = []
    for fault in options.faults:
        cases = [
            f"{fault}:{rank}:{number}"
            for rank in FAULTY_RANKS
            for number, (name, effect) in enumerate(calls_of_action(trace, rank))
            if applies(fault, name, effect) and (fault != "skip" or number == 0)
        ]
        most = options.hangs if fault in HANGS else options.kills if fault == "kill" else options.errors
        chosen += cases if most is None or most >= len(cases) else chance.sample(cases, most)
    return chosen


class Run:
    """The cases of one scenario."""

    def __init__(self, scenario, options):
        self.scenario = scenario
        self.options = options
        self.outcomes = defaultdict(Counter)
        self.counts = Counter()
        self.problems = []

    def run(self):
        memory = "/dev/shm" if Path("/dev/shm").is_dir() else None
        with tempfile.TemporaryDirectory(prefix="meshckpt-faults-", dir=memory) as folder:
            launcher = Launcher(self.options.program, folder)
            ending = launcher.run(self.scenario, ["trace"], deadline=30)
            if ending.status == 0 and ending.records[0].find("succeeded"):
                trace = ending.records[0].lines
                self.counts["file calls"] = sum(len(calls_of_action(trace, rank)) for rank in FAULTY_RANKS)
                self._check_power_loss(trace, launcher.folder / "case")
                cases = choose_cases(trace, self.scenario, self.options)
                self._require_clean_exit(launcher, self._run_cases(launcher, [c for c in cases if not is_fatal(c)]))
                self._run_cases(launcher, [case for case in cases if is_fatal(case)])
            else:
                self._complain("trace", "it fails without a fault", ending)
            self.counts["jobs"] = launcher.launches
        cases = sum(sum(outcomes.values()) for outcomes in self.outcomes.values())
        print(f"{self.scenario}: {self.counts['file calls']} calls, {cases} cases passed", flush=True)
        return self

    def _check_power_loss(self, trace, folder):
        # What the hosts keep for themselves is not meant to outlive them.
        trace = [line for line in trace if not any(field.startswith(f"{folder}/hosts") for field in line.fields)]
        if violation := find_violation(trace, folder):
            self._complain("power loss", violation)
            return
        mutations = take_syncs_out(trace, folder)
        self.counts["traces that survive a power cut at any call"] += 1
        self.counts["syncs whose removal the check notices"] += mutations.caught
        self.counts["syncs that another sync of the same path covers"] += mutations.redundant
        for sync in mutations.missed:
            self._complain("power loss", f"the check does not miss {sync}")

    def _run_cases(self, launcher, cases):
        """Returns the cases that passed in a job which died of a later one."""
        cut_off = []
        died = None  # the case whose remains the next job checks first, and how it ended
        while cases or died:
            ending = launcher.run(self.scenario, ["remains"] * bool(died) + cases, self.options.deadline)
            if not ending.records:
                self._complain("start", "the job does not start", ending)
                break
            for record in ending.records:
                case, outcome = died if record.case == "remains" else (cases.pop(0), None)
                died = None
                if record.find("checked"):
                    self._count(case, outcome or self._outcome_of(record))
                elif record.case != "remains" and (death := self._death_of(record, ending)):
                    died = (case, death)
                else:
                    self._complain(case, "the check fails", ending, record)
            if ending.records[-1].find("checked") and ending.status != 0:
                self._complain(ending.records[-1].case, "the job does not end well after its last case", ending)
            elif ending.status != 0:
                cut_off += [record.case for record in ending.records[:-1] if record.case != "remains"]
        return cut_off

    def _require_clean_exit(self, launcher, cases):
        """HDF5 can seem to get over a failure, and then crash or hang in MPI_Finalize."""
        if cases and (ending := launcher.run(self.scenario, cases, self.options.deadline)).status != 0:
            self._complain("exit", "a job does not end well after faults that it survived", ending)

    def _outcome_of(self, record):
        fault, failure = record.case.split(":")[0], record.find("failed")
        if self.options.verbose:
            print(self.scenario, record.case, *(line.fields for line in (record.find("struck"), failure) if line))
        if not record.find("struck") or is_fatal(record.case):
            self._complain(record.case, "the fault did not strike", record=record)
        elif failure and failure.fields[0] not in ("io", "no_space"):
            self._complain(record.case, "the error has a misleading code", record=record)
        elif failure and fault in ("short", "EINTR") and self.scenario.mode != "collective":
            self._complain(record.case, "the call is not repeated", record=record)
        else:
            return "same error" if failure else "succeeded"
        return None

    def _death_of(self, record, ending):
        """How the job ended, if that is a way in which it may."""
        fault = record.case.split(":")[0]
        if self.options.verbose:
            print(self.scenario, record.case, record.find("struck"), DEADLINE_MESSAGE.findall(ending.output)[:1])
        if not record.find("struck") or record.find("violation") or ending.status in (None, 0):
            return None
        if fault == "kill":
            return "killed"
        # Only MPI-IO may hang on a failed call.
        may_hang = fault in HANGS or self.scenario.mode == "collective"
        in_action = not record.find("failed") and not record.find("succeeded")
        return "deadline" if may_hang and in_action and DEADLINE_MESSAGE.search(ending.output) else None

    def _count(self, case, outcome):
        if outcome:
            self.outcomes[case.split(":")[0]][outcome] += 1

    def _complain(self, case, problem, ending=None, record=None):
        details = [f"rank {line.rank}: {line.kind} {' '.join(line.fields)}" for line in record.lines] if record else []
        if ending:
            details += ["it hung" if ending.status is None else f"status {ending.status}"]
            details += ending.output.splitlines()[:25]
        self.problems.append(f"{self.scenario} {case}: {problem}")
        print("\n    ".join([f"PROBLEM {self.problems[-1]}", *details]), flush=True)


def print_counts(runs):
    print(f"\n{'fault':8}{'cases':>8}" + "".join(f"{outcome:>12}" for outcome in OUTCOMES))
    rows = {fault: sum((run.outcomes[fault] for run in runs), Counter()) for fault in FAULTS}
    for fault, row in (rows | {"all": sum(rows.values(), Counter())}).items():
        print(f"{fault:8}{sum(row.values()):8}" + "".join(f"{row[outcome]:12}" for outcome in OUTCOMES))
    print()
    for name, count in sum((run.counts for run in runs), Counter()).items():
        print(f"{count:6} {name}")
    print(f"{sum(len(run.problems) for run in runs):6} problems")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the path of fault_job")
    parser.add_argument("--scenarios", default="", help="only those that match this regular expression")
    parser.add_argument("--faults", nargs="*", choices=FAULTS, default=FAULTS)
    parser.add_argument("--kills", type=int, help="cases for each scenario; all by default")
    parser.add_argument("--errors", type=int, help="cases for each scenario and error; all by default")
    parser.add_argument("--hangs", type=int, default=2, help="cases for each scenario and kind of hang")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--deadline", type=float, default=2, help="of the jobs, in seconds")
    parser.add_argument("--jobs", type=int, default=1, help="scenarios to run at once")
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    chosen = [Run(scenario, options) for scenario in SCENARIOS if re.search(options.scenarios, str(scenario))]
    if not chosen:
        parser.error("no scenario matches; they are " + ", ".join(map(str, SCENARIOS)))
    with ThreadPoolExecutor(options.jobs) as pool:
        runs = list(pool.map(Run.run, chosen))
    print_counts(runs)
    return 1 if any(run.problems for run in runs) else 0


if __name__ == "__main__":
    sys.exit(main())
