"""One sample of a peer's figures for each pair of layouts, taken as meshckpt-bench takes its own."""

import argparse
import itertools
import json
import math
import mmap
import os
import shutil
import subprocess
import time
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

State = dict[str, Any]
Bits = NDArray[np.int16]
CACHE_SECONDS = 2


@dataclass(frozen=True)
class TensorSpec:
    """An entry of `meshckpt-bench describe`."""

    name: str
    shape: list[int]
    split: dict[str, int | None]


class Model:
    """The tensors, each with the bits of its own window into one random array."""

    _WINDOWS = 1 << 16

    def __init__(self, tensors: Sequence[TensorSpec]) -> None:
        self.tensors = tensors
        size = max(math.prod(tensor.shape) for tensor in tensors) + self._WINDOWS
        self._noise = np.random.default_rng(0).integers(1, 0x7F00, size, dtype=np.int16)

    def bits(self, tensor: TensorSpec) -> Bits:
        start = zlib.crc32(tensor.name.encode()) % self._WINDOWS
        return self._noise[start : start + math.prod(tensor.shape)].reshape(tensor.shape)

    def one_of_each_shape(self) -> list[TensorSpec]:
        return list({str((tensor.shape, tensor.split)): tensor for tensor in self.tensors}.values())


class Peer(ABC):
    """A checkpoint library. Its methods are collective."""

    is_first_rank = True
    is_first_on_host = True

    @abstractmethod
    def build(self, model: Model, tensors: Sequence[TensorSpec], layout: str) -> State: ...

    @abstractmethod
    def time_saves(self, state: State, path: Path, stall: bool) -> dict[str, float]:
        """Measures "save", and "stall" if asked. Leaves a checkpoint at `path`."""

    @abstractmethod
    def empty(self, tensors: Sequence[TensorSpec], layout: str) -> State:
        """What `restore` needs to be told of its target."""

    @abstractmethod
    def restore(self, target: State, path: Path) -> State: ...

    @abstractmethod
    def holds(self, array: Any, bits: Bits) -> bool:
        """Local. Whether this process's shards of `array` are those of `bits`."""

    def maximum(self, value: float) -> float:
        return value

    def on_first_rank(self, work: Callable[[], object]) -> None:
        self.maximum(0)
        if self.is_first_rank:
            work()
        self.maximum(0)

    def slowest_seconds(self, work: Callable[[], object]) -> float:
        self.maximum(0)
        began = time.perf_counter()
        work()
        return self.maximum(time.perf_counter() - began)

    def remove(self, path: Path) -> None:
        self.on_first_rank(lambda: shutil.rmtree(path))
        self.on_first_rank(os.sync)


def sync_tree(folder: Path, drop_from_cache: bool = False) -> None:
    for path in [*folder.rglob("*"), folder, folder.parent]:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
            if drop_from_cache and path.is_file():
                os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        finally:
            os.close(descriptor)


def _wake_memory_for(folder: Path, size: int) -> None:
    """As `wake_memory_for` in bench/io/scratch.hpp."""
    if subprocess.check_output(["stat", "--file-system", "--format=%T", folder], text=True).strip() == "tmpfs":
        mmap.mmap(-1, size * 5 // 4, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE).close()


def _round_trip(
    peer: Peer, model: Model, tensors: Sequence[TensorSpec], layouts: Sequence[str], path: Path, stall: bool
) -> dict[str, float]:
    state = peer.build(model, tensors, layouts[0])
    peer.on_first_rank(lambda: _wake_memory_for(path.parent, sum(2 * math.prod(tensor.shape) for tensor in tensors)))
    figures = peer.time_saves(state, path, stall)
    del state
    target = peer.empty(tensors, layouts[1])
    # Other hosts' clients show the last changes only when their caches expire.
    time.sleep(peer.maximum(0 if peer.is_first_rank or not peer.is_first_on_host else CACHE_SECONDS))
    if peer.is_first_on_host:
        sync_tree(path, drop_from_cache=True)
    restored: State = {}
    figures["restore"] = peer.slowest_seconds(lambda: restored.update(peer.restore(target, path)))
    for tensor in tensors:
        if not peer.holds(restored[tensor.name], model.bits(tensor)):
            raise RuntimeError(f"{tensor.name} was restored with the wrong bytes")
    peer.remove(path)
    return figures


def main(make_peer: Callable[[int], Peer]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=Path, required=True, help="the output of meshckpt-bench describe")
    parser.add_argument("--layouts", nargs="+", required=True, metavar="SAVE:RESTORE")
    parser.add_argument("--ranks", type=int, required=True)
    parser.add_argument("--dir", type=Path, required=True)
    parser.add_argument("--stall", action="store_true")
    parser.add_argument("--json", type=Path, required=True)
    arguments = parser.parse_args()

    peer = make_peer(arguments.ranks)
    model = Model([TensorSpec(**entry) for entry in json.loads(arguments.tensors.read_text())])
    # No name is used twice, so that no host has a deleted file cached under it.
    run = int(peer.maximum(os.getpid()))
    paths = (arguments.dir.resolve() / f"checkpoint-{run}-{trial}" for trial in itertools.count())
    figures = {}
    for pair in arguments.layouts:
        # Pays for lazy imports, and for the code that JAX compiles for each shape.
        _round_trip(peer, model, model.one_of_each_shape(), pair.split(":"), next(paths), stall=False)
        figures[pair] = _round_trip(peer, model, model.tensors, pair.split(":"), next(paths), arguments.stall)
    peer.on_first_rank(lambda: arguments.json.write_text(json.dumps(figures)))
