"""Times a model beside a tenth of its bytes, and beside a tenth of its tensors, in interleaved runs."""

import argparse
import json
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

# What is made ten times as large: the flag that scales it, and the other flags of meshckpt-bench.
GROWTHS = {
    "bytes": ("--scale-bytes", ["--model=llama-1b"]),
    "tensors": ("--scale-tensors", ["--model=many-small", "--save-layout=tp", "--restore-layout=fsdp"]),
}
FIGURES = ("first_save", "save", "raw_write", "restore", "raw_read_best", "stall")
SCALES = (0.1, 1.0)
RAW_WAYS = "--raw=per-rank,per-rank-streamed,per-rank-direct"


def measure(arguments: argparse.Namespace, growth: str) -> dict[tuple[str, float], list[float]]:
    """By figure and scale, the seconds of each repeat."""
    scale_flag, flags = GROWTHS[growth]
    command = ["mpiexec", "-n", str(arguments.ranks), "--bind-to", "none", str(arguments.bench), *flags]
    command += [f"--dir={arguments.dir}", "--measure=raw,save,restore,stall", RAW_WAYS, "--warm-up"]
    samples = defaultdict(list)
    for repeat in range(arguments.repeats):
        for scale in SCALES[:: -1 if repeat % 2 else 1]:
            result = json.loads(subprocess.check_output([*command, f"{scale_flag}={scale}", "--repeats=1", "--json"]))
            for figure in FIGURES:
                samples[figure, scale].append(result[figure])
    return samples


def with_spread(seconds: list[float]) -> str:
    return f"{median(seconds):#.3g} ({min(seconds):#.3g}\N{EN DASH}{max(seconds):#.3g})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--bench", type=Path, default=Path("build/bin/meshckpt-bench"), help="the program")
    parser.add_argument("--dir", type=Path, default=Path(), help="work in a new folder in this one")
    parser.add_argument("--ranks", type=int, default=2, help="of each run")
    parser.add_argument("--repeats", type=int, default=5, help="samples of each figure")
    arguments = parser.parse_args()
    if arguments.repeats < 1:
        parser.error("--repeats must be at least 1")
    print("| Ten times the | Call | A tenth, s | The whole, s | Ratio |\n|---|---|---|---|---|")
    for growth in GROWTHS:
        samples = measure(arguments, growth)
        for figure in FIGURES:
            tenth, whole = (samples[figure, scale] for scale in SCALES)
            cells = [figure.replace("_", " "), with_spread(tenth), with_spread(whole)]
            print(f"| {growth} | {' | '.join(cells)} | {median(whole) / median(tenth):.1f} |", flush=True)


if __name__ == "__main__":
    try:
        main()
    except (OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"growth.py: {error}")
