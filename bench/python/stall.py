"""Times the stall of an async save of one GPU's torch tensors, beside DCP's `async_save` and one pinned copy.

    python bench/python/stall.py --dir DIR

`meshckpt-bench` must be on the PATH: it names the model's tensors.
"""

from __future__ import annotations

import argparse
import json
import shutil
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.staging import DefaultStager, StagingOptions

import meshckpt

Row = tuple[str, list[float]]
TARGETS = {"meshckpt": 1.15, "meshckpt, borrowing": 0.1}


class Trial:
    def __init__(self, options: argparse.Namespace, folder: Path) -> None:
        described = subprocess.check_output(["meshckpt-bench", "describe", "--model", options.model])
        self.on_gpu = options.device == "cuda"
        self.repeats = options.repeats
        self.folder = folder
        self.state = {
            it["name"]: torch.randn(
                max(1, int(it["shape"][0] * options.scale_bytes)), *it["shape"][1:], device=options.device
            )
            for it in json.loads(described)
        }
        self.bytes = sum(it.nbytes for it in self.state.values())

    def seconds_of(self, call: Callable[..., Any], *arguments: Any) -> float:
        self.synchronize()
        start = time.perf_counter()
        call(*arguments)
        return time.perf_counter() - start

    def synchronize(self) -> None:
        if self.on_gpu:
            torch.cuda.synchronize()

    def pinned_copies(self) -> Iterator[Row]:
        source = torch.cat([it.view(-1) for it in self.state.values()])
        target = torch.empty_like(source, device="cpu", pin_memory=self.on_gpu)
        yield "one pinned copy", [self.seconds_of(target.copy_, source) for _ in range(self.repeats + 1)][1:]

    def meshckpt_saves(self, name: str, prepared: bool, stored_as: Any = None, **options: Any) -> Iterator[Row]:
        state: dict[str, Any] = dict(self.state)
        if stored_as:
            state = {key: meshckpt.Tensor(it).stored_as(stored_as) for key, it in state.items()}
        stalls = []
        with meshckpt.Checkpointer(self.folder / "run", mesh=meshckpt.Mesh(), keep_last_n=1, **options) as checkpointer:
            if prepared:
                checkpointer.prepare(state)
            for step in range(self.repeats + 1):
                stalls.append(self.seconds_of(checkpointer.save, step, state))
                checkpointer.wait()
            name_of_last, last = next(reversed(self.state.items()))
            restored = {name_of_last: torch.zeros_like(last, dtype=stored_as)}
            checkpointer.restore(restored, validation="contains_state")
        if not torch.equal(restored[name_of_last], last.to(stored_as)):
            raise SystemExit(f"{name}: a tensor was saved with the wrong bytes")
        shutil.rmtree(self.folder / "run")
        yield f"{name}: first save{', after prepare' if prepared else ''}", stalls[:1]
        yield name, stalls[1:]

    def dcp_saves(self) -> Iterator[Row]:
        """At its best: with pinned memory that it keeps, and staging on a thread. The first save is left out."""
        stager = DefaultStager(StagingOptions(self.on_gpu, True, True, self.on_gpu))
        calls, stagings = [], []
        for _ in range(self.repeats + 1):
            writer = dcp.FileSystemWriter(self.folder / "dcp", thread_count=8)
            self.synchronize()
            start = time.perf_counter()
            response = dcp.async_save(self.state, storage_writer=writer, async_stager=stager, no_dist=True)
            calls.append(time.perf_counter() - start)
            response.staging_completion.result()
            stagings.append(time.perf_counter() - start)
            response.upload_completion.result()
            shutil.rmtree(self.folder / "dcp")
        stager.close()
        yield "DCP async_save, until staged", stagings[1:]
        yield "DCP async_save, the call alone", calls[1:]

    def rows(self) -> Iterator[Row]:
        yield from self.pinned_copies()
        yield from self.meshckpt_saves("meshckpt", prepared=False)
        yield from self.meshckpt_saves("meshckpt, borrowing", prepared=True, borrow=True)
        yield from self.dcp_saves()
        yield from self.meshckpt_saves("meshckpt, cast to bfloat16", prepared=True, stored_as=torch.bfloat16)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dir", type=Path, default=Path(), help="work in a new folder in this one")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="cpu only checks that it runs")
    parser.add_argument("--model", default="llama-1b", help="one of meshckpt-bench's, in float32")
    parser.add_argument("--scale-bytes", type=float, default=1, help="multiply the rows of every tensor")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.dir) as folder:
        trial = Trial(options, Path(folder))
        device = torch.cuda.get_device_name() if trial.on_gpu else "the CPU"
        print(f"{len(trial.state)} tensors, {trial.bytes / 2**30:.2f} GiB, on {device}, with torch {torch.__version__}")
        print("\n| Stall | Median (range), ms | ÷ copy | Target |\n|---|---|---|---|")
        copy = 0.0
        for name, samples in trial.rows():
            median = statistics.median(samples)
            copy = copy or median
            times = f"{median * 1e3:.1f} ({min(samples) * 1e3:.1f} to {max(samples) * 1e3:.1f})"
            target = (
                f"{TARGETS[name]}: {'met' if median <= TARGETS[name] * copy else 'missed'}" if name in TARGETS else ""
            )
            print(f"| {name} | {times} | {median / copy:.2f} | {target} |")


if __name__ == "__main__":
    main()
