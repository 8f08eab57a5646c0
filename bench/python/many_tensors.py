"""Times how long a repeated `Checkpointer.save` of many small DTensors holds its caller.

    mpirun -n 2 python bench/python/many_tensors.py --dir DIR

The state is an FSDP2 model with AdamW: three DTensors and a step count for each parameter. The tensors are tiny, so the
time is the work for each tensor, and not that for each byte. In turns with the save, it times the least that any
asynchronous save does, which is to take the state dicts and clone every shard, and `async_save` of torch's own library.
"""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.fsdp import fully_shard

import meshckpt


def trained_state(parameters: int) -> dict[str, Any]:
    model = fully_shard(torch.nn.Sequential(*[torch.nn.Linear(8, 8) for _ in range(parameters // 2)]))
    optimizer = torch.optim.AdamW(model.parameters())
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    optimizer.step()
    return {"model": model, "optim": optimizer}


def state_dicts(state: dict[str, Any]) -> dict[str, Any]:
    return {name: part.state_dict() for name, part in state.items()}


def clone_shards(state: dict[str, Any]) -> list[torch.Tensor]:
    taken = state_dicts(state)
    slots = [slot for slots in taken["optim"]["state"].values() for slot in slots.values()]
    return [getattr(it, "_local_tensor", it).clone() for it in (*taken["model"].values(), *slots)]


def timed(call: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    """The seconds on the slowest rank, and the result."""
    dist.barrier()
    start = time.perf_counter()
    result = call(*arguments)
    return slowest(time.perf_counter() - start), result


def slowest(seconds: float) -> float:
    shared = torch.tensor(seconds)
    dist.all_reduce(shared, dist.ReduceOp.MAX)
    return float(shared)


def measure(folder: Path, state: dict[str, Any], repeats: int, bare: bool) -> dict[str, list[float]]:
    def async_save(step: int) -> Any:
        return dcp.async_save(state_dicts(state), checkpoint_id=folder / f"dcp-{step}")

    def save(step: int) -> None:
        checkpointer.save(step, (lambda: state_dicts(state)) if bare else state)

    times: dict[str, list[float]] = {"clone": [], "save": [], "reported": [], "async_save": []}
    with meshckpt.Checkpointer(folder / "run") as checkpointer:
        for step in range(repeats + 1):
            times["clone"].append(timed(clone_shards, state)[0])
            times["save"].append(timed(save, step)[0])
            checkpointer.wait()
            report = checkpointer.last_report()
            assert report is not None
            times["reported"].append(slowest(report.stall_seconds))
            start = time.perf_counter()
            future = async_save(step)
            seconds = time.perf_counter() - start
            future.result()  # its thread uses the process group until then
            times["async_save"].append(slowest(seconds))
    return {name: seconds[1:] for name, seconds in times.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dir", type=Path, default=Path(), help="work in a new folder in this one")
    parser.add_argument("--parameters", type=int, default=1000)
    parser.add_argument("--repeats", type=int, default=9, help="not counting a first one, in which both libraries plan")
    parser.add_argument("--bare", action="store_true", help="save the state dicts, and not the model and the optimizer")
    options = parser.parse_args()

    meshckpt.torch.init_process_group("gloo")
    with tempfile.TemporaryDirectory(dir=options.dir) as own:
        folder = [own]
        dist.broadcast_object_list(folder)
        times = measure(Path(folder[0]), trained_state(options.parameters), options.repeats, options.bare)
    if dist.get_rank() == 0:
        medians = {name: statistics.median(seconds) for name, seconds in times.items()}
        labels = {
            "save": "`Checkpointer.save`",
            "reported": "its `stall_seconds`",
            "clone": "the state dicts, and a clone of every shard",
            "async_save": "the state dicts, and `dcp.async_save`",
        }
        print("| Call | Median, ms | Range, ms | `Checkpointer.save` over this |\n|---|---|---|---|")
        for name, label in labels.items():
            spread = f"{1e3 * min(times[name]):.1f} to {1e3 * max(times[name]):.1f}"
            print(f"| {label} | {1e3 * medians[name]:.1f} | {spread} | {medians['save'] / medians[name]:.2f} |")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
