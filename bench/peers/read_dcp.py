"""Restores one DCP folder with dcp.load and with meshckpt in turn. Start it with mpirun, on one host."""

import argparse
import json
import re
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from run_dcp import Dcp
from trial import Model, State, TensorSpec, sync_tree

import meshckpt

READERS: dict[str, Callable[[State, Path], object]] = {
    "dcp.load": lambda state, path: dcp.load(state, checkpoint_id=path),
    "meshckpt": lambda state, path: meshckpt.restore(path, state),
}


def memory_mib(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def restore(peer: Dcp, model: Model, layout: str, path: Path, reader: str, cold: bool) -> tuple[float, float]:
    """The slowest rank's seconds, and the most MiB that a rank took beyond its state."""
    state = peer.empty(model.tensors, layout)
    peer.on_first_rank(lambda: sync_tree(path, drop_from_cache=cold))
    for file in () if cold else path.iterdir():
        subprocess.run(["cat", file], stdout=subprocess.DEVNULL, check=True)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = memory_mib("VmRSS")
    seconds = peer.slowest_seconds(lambda: READERS[reader](state, path))
    memory = peer.maximum(memory_mib("VmHWM") - before)
    if not all(peer.holds(state[tensor.name], model.bits(tensor)) for tensor in model.tensors):
        raise RuntimeError(f"{reader} restored the wrong bytes")
    return seconds, memory


def compare(peer: Dcp, model: Model, pair: str, path: Path, repeats: int) -> None:
    saved, restored = pair.split(":")
    dcp.save(peer.build(model, model.tensors, saved), checkpoint_id=path)
    for cold in (False, True):
        samples = defaultdict(list)
        for repeat in range(repeats):
            for reader in sorted(READERS, reverse=repeat % 2 == 1):
                samples[reader].append(restore(peer, model, restored, path, reader, cold))
        theirs, ours = (median(seconds for seconds, _ in samples[reader]) for reader in READERS)
        memory = " / ".join(f"{max(mib for _, mib in samples[reader]):.0f}" for reader in READERS)
        if peer.is_first_rank:
            cells = pair, "cold" if cold else "warm", f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.2f}", memory
            print("|", " | ".join(cells), "|", flush=True)
    peer.remove(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tensors", type=Path, required=True, help="the output of meshckpt-bench describe")
    parser.add_argument("--layouts", nargs="+", default=["fsdp:fsdp", "tp:fsdp", "fsdp:tp", "dp:dp"])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--dir", type=Path, default=Path(), help="work in a new folder in this one")
    arguments = parser.parse_args()
    model = Model([TensorSpec(**entry) for entry in json.loads(arguments.tensors.read_text())])
    mesh = meshckpt.Mesh()
    meshckpt.torch.init_process_group("gloo")
    peer = Dcp(mesh.size)
    with tempfile.TemporaryDirectory(prefix="meshckpt-read-dcp-", dir=arguments.dir) as own:
        folders = [own]
        dist.broadcast_object_list(folders)
        if peer.is_first_rank:
            print("| Layouts | Cache | dcp.load, s | meshckpt, s | Times as fast | Memory of each, MiB |")
            print("|---|---|---|---|---|---|")
        for pair in arguments.layouts:
            compare(peer, model, pair, Path(folders[0]) / "dcp", arguments.repeats)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
