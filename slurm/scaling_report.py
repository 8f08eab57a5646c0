"""Turns the files SWEEP-RANKS.json of scaling.sbatch into a CSV file and a plot."""

import argparse
import csv
import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

PLOTTED = {"save": "o-", "restore": "s-", "raw_write": "o:", "raw_read": "s:", "raw_read_best": "^:"}
FIGURES = (*PLOTTED, "stall", "stall_borrowed", "memcpy", "durable")


class Row(NamedTuple):
    sweep: str
    case: str
    figure: str
    ranks: int
    bytes: int
    seconds: float
    least_seconds: float
    most_seconds: float
    nodes: int | None
    """None for a file that does not say."""


def read_rows(path: Path) -> Iterator[Row]:
    run = json.loads(path.read_text())
    sweep = path.stem.partition("-")[0]
    for case in run.get("cases", [run]):
        label = f"{case['save_layout']} to {case['restore_layout']} {case['writer']}"
        for figure in filter(case.__contains__, FIGURES):
            least, most = case["spread"][figure]
            yield Row(sweep, label, figure, run["ranks"], run["bytes"], case[figure], least, most, run.get("nodes"))


def write_csv(rows: list[Row], path: Path) -> None:
    with path.open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([Row._fields, *rows])


def rates(row: Row) -> tuple[float, float, float]:
    """The median in GB/s, and how far below and above it the slowest and the fastest repeat were."""
    slowest, median, fastest = (row.bytes / time / 1e9 for time in (row.most_seconds, row.seconds, row.least_seconds))
    return median, median - slowest, fastest - median


def tick_label(row: Row) -> str:
    return f"{row.ranks}\n({row.nodes})" if row.nodes else str(row.ranks)


def plot(rows: list[Row], path: Path) -> None:
    try:
        from matplotlib.figure import Figure
    except ImportError:
        sys.exit(f"{path} needs matplotlib; run scaling_report.py --plot again where it is installed")

    lines: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for row in sorted(rows):
        lines[row.case, row.sweep, row.figure].append(row)
    cases, sweeps = sorted({row.case for row in rows}), sorted({row.sweep for row in rows})
    page = Figure(figsize=(4.5 * len(sweeps), 3.4 * len(cases)), layout="constrained")
    grid = page.subplots(len(cases), len(sweeps), squeeze=False, sharey=True)
    for (case, sweep, figure), line in lines.items():
        if figure not in PLOTTED:
            continue
        axes = grid[cases.index(case), sweeps.index(sweep)]
        ranks = [row.ranks for row in line]
        colour = "#0072b2" if figure in ("save", "raw_write") else "#d55e00"
        medians, below, above = ([rates(row)[part] for row in line] for part in range(3))
        label = figure.replace("_", " ")
        axes.errorbar(ranks, medians, (below, above), fmt=PLOTTED[figure], color=colour, capsize=3, label=label)
        axes.set_xscale("log", base=2)
        axes.set_xticks(ranks, [tick_label(row) for row in line])
        axes.set(title=f"{sweep} scaling: {case}", xlabel="ranks (nodes)", ylabel="GB/s: median, slowest to fastest")
        axes.legend(fontsize=8)
    grid[0, 0].set_ylim(bottom=0)
    page.savefig(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("runs", type=Path, nargs="+", metavar="SWEEP-RANKS.json")
    parser.add_argument("--csv", type=Path)
    parser.add_argument("--plot", type=Path, help="an SVG or PNG file")
    arguments = parser.parse_args()
    if not arguments.csv and not arguments.plot:
        parser.error("give --csv or --plot")
    rows = [row for path in arguments.runs for row in read_rows(path)]
    if arguments.csv:
        write_csv(rows, arguments.csv)
    if arguments.plot:
        plot(rows, arguments.plot)


if __name__ == "__main__":
    main()
