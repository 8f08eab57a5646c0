"""Times a blocking save and a cold restore from Python, in turns with the same from C++ in meshckpt-bench.

    python bench/python/overhead.py --bench build/bin/meshckpt-bench --dir DIR

It starts mpiexec itself. Storage varies more between two runs than the two languages differ, so it also gives each
Python call's time over the time that the engine reports for that very call.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import meshckpt

CALLS = ("save", "restore")
Shards = dict[str, NDArray[np.uint16]]


def as_numpy(model: list[Any], shards: Shards) -> dict[str, Any]:
    return {
        it["name"]: meshckpt.Tensor.sharded(shards[it["name"]], it["shape"], "ranks", dtype="bfloat16") for it in model
    }


def as_dtensors(model: list[Any], shards: Shards) -> dict[str, Any]:
    import torch
    from torch.distributed.tensor import DTensor, Shard

    meshckpt.torch.init_process_group("gloo")
    mesh = torch.distributed.init_device_mesh("cpu", (torch.distributed.get_world_size(),))
    state = {}
    for it in model:
        like, local = torch.empty(it["shape"], device="meta"), torch.from_numpy(shards[it["name"]]).view(torch.bfloat16)
        state[it["name"]] = DTensor.from_local(local, mesh, [Shard(0)], shape=like.shape, stride=like.stride())
    return state


def timed(call: Callable[..., meshckpt.Report], path: Path, state: dict[str, Any]) -> tuple[float, float]:
    """The seconds of the whole call, until the slowest rank is back, and those of the engine. No plan is cached."""
    mesh = meshckpt.Mesh()
    mesh.barrier("start")
    start = time.perf_counter()
    report = call(path, state, mesh=mesh)
    mesh.barrier("end")
    return time.perf_counter() - start, report.seconds


def drop_from_cache(folder: Path) -> None:
    for file in folder.iterdir():
        with file.open("rb") as opened:
            os.posix_fadvise(opened.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def run_as_rank(folder: Path, framework: str) -> None:
    mesh = meshckpt.Mesh()
    model = json.loads((folder / "model.json").read_text())
    shapes = {it["name"]: mesh.local_box(it["shape"], "ranks").shape for it in model}
    noise = np.random.default_rng(mesh.rank).integers(2**16, size=max(map(np.prod, shapes.values())), dtype=np.uint16)
    expected = {name: noise[: np.prod(shape)].reshape(shape) for name, shape in shapes.items()}
    shards = {name: array.copy() for name, array in expected.items()}
    state = (as_dtensors if framework == "torch" else as_numpy)(model, shards)

    seconds = {"save": timed(meshckpt.save, folder / "checkpoint", state)}
    for array in shards.values():
        array.fill(0xDEAD)
    drop_from_cache(folder / "checkpoint")
    seconds["restore"] = timed(meshckpt.restore, folder / "checkpoint", state)
    if not all(np.array_equal(shards[name], array) for name, array in expected.items()):
        raise SystemExit("a tensor was restored with the wrong bytes")
    if mesh.rank == 0:
        (folder / "result.json").write_text(json.dumps(seconds))


def run_once(language: str, options: argparse.Namespace) -> dict[str, Any]:
    with tempfile.TemporaryDirectory(dir=options.dir) as name:
        result = Path(name, "result.json")
        if language == "python":
            model = subprocess.check_output([options.bench, "describe", "--model", options.model])
            Path(name, "model.json").write_bytes(model)
            command = [sys.executable, __file__, "--dir", name, "--framework", options.framework, "--as-rank"]
        else:
            command = [options.bench, "--model", options.model, "--save-layout", "fsdp"]
            command += ["--measure", "save,restore", "--repeats", "1", "--dir", name, f"--json={result}"]
        subprocess.run(["mpiexec", "-n", str(options.ranks), *command], check=True, stdout=subprocess.DEVNULL)
        figures = json.loads(result.read_text())
    os.sync()
    return figures


def summary(samples: list[float]) -> str:
    return f"{statistics.median(samples):.3f} ({min(samples):.3f} to {max(samples):.3f})"


def compare(options: argparse.Namespace) -> None:
    runs: dict[str, list[dict[str, Any]]] = {"c++": [], "python": []}
    for repeat in range(options.repeats):
        for language in sorted(runs, reverse=repeat % 2 == 1):
            runs[language].append(run_once(language, options))
    print("| Call | C++, s | Python, s | Ratio of medians | Python call / its engine time |\n|---|---|---|---|---|")
    for call in CALLS:
        cpp, python = [run[call] for run in runs["c++"]], [run[call][0] for run in runs["python"]]
        within = [run[call][0] / run[call][1] for run in runs["python"]]
        ratio = statistics.median(python) / statistics.median(cpp)
        print(f"| {call} | {summary(cpp)} | {summary(python)} | {ratio:.3f} | {summary(within)} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--bench", default="build/bin/meshckpt-bench")
    parser.add_argument("--dir", type=Path, default=Path(), help="work in new folders in this one")
    parser.add_argument("--model", default="llama-1b", help="one of meshckpt-bench's, split on dimension 0")
    parser.add_argument("--framework", choices=["numpy", "torch"], default="numpy")
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_rank:
        run_as_rank(options.dir, options.framework)
    else:
        compare(options)


if __name__ == "__main__":
    main()
