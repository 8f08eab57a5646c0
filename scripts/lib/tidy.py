"""Runs clang-tidy on the given files, a whole unity file at a time, since parsing headers is most of its cost."""

import argparse
import json
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
OUR_FILES = f"^{re.escape(str(ROOT))}/(include|src|mpi_tests|bench|examples|python)/"


def sources_of(unit: Path) -> set[Path]:
    if not unit.name.startswith("unity_"):
        return {unit.resolve()}
    return {Path(name).resolve() for name in re.findall(r'^#include "(.*)"', unit.read_text(), re.MULTILINE)}


def choose_units(build: Path, wanted: set[Path]) -> list[Path]:
    """Units that cover the wanted sources, largest first. For one that is in none, clang-tidy guesses the flags."""
    commands = json.loads((build / "compile_commands.json").read_text())
    units = {Path(command["file"]): sources_of(Path(command["file"])) for command in commands}
    left = {path for path in wanted if path.suffix in (".c", ".cpp")}
    chosen = []
    for unit in sorted(units, key=lambda unit: -sum(source.stat().st_size for source in units[unit] & wanted)):
        if units[unit] & left:
            chosen.append(unit)
            left -= units[unit]
    return chosen + sorted(left)


def tidy(build: Path, unit: Path) -> bool:
    command = ["clang-tidy", "--quiet", f"-p={build}", f"--config-file={ROOT / '.clang-tidy'}"]
    command += [f"--header-filter={OUR_FILES}", "--extra-arg=-Wno-unknown-warning-option", str(unit)]
    started = time.monotonic()
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    folder = min(sources_of(unit)).parent.relative_to(ROOT)
    problems = result.stdout + (result.stderr if result.returncode != 0 else "")
    print(f"{time.monotonic() - started:5.0f} s  {folder} ({unit.name})\n{problems}", end="", flush=True)
    return result.returncode == 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    units = choose_units(arguments.build, {path.resolve() for path in arguments.files})
    with ThreadPoolExecutor(arguments.jobs) as pool:
        passed = list(pool.map(lambda unit: tidy(arguments.build, unit), units))
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
