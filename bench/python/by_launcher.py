"""Times the same saves and restores under mpirun and under torchrun, in turns.

python bench/python/by_launcher.py --dir DIR [--hosts node1,node2 --remote-shell ssh]
"""

# Each lambda is called within its own turn of the loop.
# ruff: noqa: B023
from __future__ import annotations

import argparse
import json
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

import meshckpt

SHAPE = (2048, 2048)
CALLS = 2000
TARGET = 1.15


def timings(options: argparse.Namespace) -> Iterator[tuple[str, float]]:
    """On every rank. The first of each kind is a warm-up."""
    mesh = meshckpt.Mesh()

    def seconds_of(work: Callable[[], object]) -> float:
        mesh.barrier("start")
        start = time.perf_counter()
        work()
        mesh.barrier("end")
        return time.perf_counter() - start

    for shards, layout in {"rows": "ranks", "columns": "-, ranks"}.items():
        arrays = [np.full(mesh.local_box(SHAPE, layout).shape, it, "f4") for it in range(options.tensors)]
        state = {f"w{at}": meshckpt.Tensor.sharded(it, SHAPE, layout) for at, it in enumerate(arrays)}
        for repeat in range(options.repeats + 1):
            path = options.dir / f"{shards}{repeat}"
            yield f"save, {shards}", seconds_of(lambda: meshckpt.save(path, state, mesh=mesh))
            yield f"restore, {shards}", seconds_of(lambda: meshckpt.restore(path, state, mesh=mesh))
            if mesh.rank == 0:
                shutil.rmtree(path)

    with meshckpt.Checkpointer(options.dir / "run", mesh=mesh, keep_last_n=1) as checkpointer:
        for step in range(options.repeats + 1):
            stall = seconds_of(lambda: checkpointer.save(step, state))
            yield "background save, columns", stall + seconds_of(checkpointer.wait)
    with meshckpt.Checkpointer(options.dir / "idle", mesh=mesh, save_policy=meshckpt.at_steps([])) as checkpointer:
        for repeat in range(options.repeats + 1):
            steps = range(repeat * CALLS, (repeat + 1) * CALLS)
            yield f"{CALLS} calls that do not save", seconds_of(lambda: [checkpointer.save(it, state) for it in steps])


def work_as_a_rank(options: argparse.Namespace) -> None:
    meshckpt.torch.init_process_group("gloo")
    samples = defaultdict(list)
    for name, seconds in timings(options):
        samples[name].append(seconds)
    if os.environ["RANK"] == "0":
        print(json.dumps({name: its[1:] for name, its in samples.items()}))


def commands(launcher: str, options: argparse.Namespace, folder: str) -> list[list[str]]:
    job = [__file__, "--as-a-rank", f"--dir={folder}", f"--tensors={options.tensors}", f"--repeats={options.repeats}"]
    hosts = options.hosts.split(",") if options.hosts else []
    each = options.ranks // max(1, len(hosts))
    if launcher == "mpirun":
        places = ["--host", ",".join(f"{host}:{each}" for host in hosts)] if hosts else []
        return [["mpirun", "-n", str(options.ranks), *places, sys.executable, *job]]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={each}"]
    if not hosts:
        return [[*torchrun, "--master-addr=127.0.0.1", *job]]
    torchrun += [f"--nnodes={len(hosts)}", f"--master-addr={hosts[0]}"]
    return [
        [options.remote_shell, it, shlex.join([*torchrun, f"--node-rank={at}", *job])] for at, it in enumerate(hosts)
    ]


def launch(launcher: str, options: argparse.Namespace) -> dict[str, list[float]]:
    with tempfile.TemporaryDirectory(dir=options.dir.absolute()) as folder:
        started = [subprocess.Popen(it, stdout=subprocess.PIPE) for it in commands(launcher, options, folder)]
        printed = [it.communicate()[0] for it in started]
    if any(it.returncode for it in started):
        raise SystemExit(f"the job under {launcher} failed")
    return json.loads(printed[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dir", type=Path, default=Path(), help="work in a new folder in this one")
    parser.add_argument("--ranks", type=int, default=4)
    parser.add_argument("--hosts", help="between commas; by default this one")
    parser.add_argument("--remote-shell", default="ssh", help="what starts torchrun on a host")
    parser.add_argument("--tensors", type=int, default=16, help="of 16 MiB each")
    parser.add_argument("--repeats", type=int, default=4, help="in each launch")
    parser.add_argument("--launches", type=int, default=2, help="of each launcher")
    parser.add_argument("--as-a-rank", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.as_a_rank:
        return work_as_a_rank(options)
    samples: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for launcher in ["mpirun", "torchrun"] * options.launches:
        for name, seconds in launch(launcher, options).items():
            samples[name][launcher] += seconds
    print(f"| Median seconds | mpirun | torchrun | Ratio | At most {TARGET} |\n|---|---|---|---|---|")
    for name, by_launcher in samples.items():
        mpirun, torchrun = map(statistics.median, by_launcher.values())
        outcome = "met" if torchrun <= TARGET * mpirun else "missed"
        print(f"| {name} | {mpirun:.3f} | {torchrun:.3f} | {torchrun / mpirun:.2f} | {outcome} |")
    return None


if __name__ == "__main__":
    main()
