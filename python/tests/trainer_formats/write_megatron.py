"""Megatron's `dist_checkpointing.save` of a tensor-parallel GPT, with the parts that its training loop adds."""

from unittest import mock

import numpy as np
import torch.distributed as dist
from megatron.core import dist_checkpointing
from tiny_job import STEPS, record, run_writer

from tiny_megatron import (
    HAS_FLATTENED_RANGES,
    as_flattened_ranges,
    loop_state,
    new_job,
    sharded_state,
    stand_in_for_cuda,
    take_step,
    whole_tensors,
)


def write(folder):
    with stand_in_for_cuda(), mock.patch.object(np, "product", np.prod, create=True):  # NumPy 2 has dropped it
        job = model, optimizer, scheduler = new_job(seed=0)
        for step in range(1, STEPS + 1):
            scheduler.step(1)
            take_step(model, optimizer)
            if step % 2 == 0:
                save(folder / f"run/iter_{step:07}", step, *job)
        tensors = whole_tensors(sharded_state(model, optimizer))
    expected = {"tensors": tensors, "scheduler": scheduler.state_dict(), "lr": optimizer.param_groups[0]["lr"]}
    record(expected, folder / "expected.pt")


def save(target, step, model, optimizer, scheduler):
    state = sharded_state(model, optimizer) | loop_state(step, scheduler)
    if HAS_FLATTENED_RANGES:
        slots = [it for it in state["optimizer"]["state"].values() if isinstance(it, dict)]
        slots[0]["exp_avg"] = as_flattened_ranges([it.pop("exp_avg") for it in slots])
    target.mkdir(parents=True, exist_ok=True)
    dist.barrier()
    dist_checkpointing.save(state, str(target))
    (target.parent / "latest_checkpointed_iteration.txt").write_text(str(step))


if __name__ == "__main__":
    run_writer(write)
