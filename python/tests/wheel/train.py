"""Trains a small model with FSDP2 under torchrun. Its batches do not depend on the number of ranks.

    train.py RUN LAST_STEP [KILL_AT_STEP]

Rank 0 writes each step's loss to RUN.json, with the step that it resumed from and the libraries that it has loaded.
"""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from loading import loaded_libraries
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import meshckpt

WIDTH = 512  # large enough for UCX to copy shards directly between processes


def make_model():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(WIDTH, WIDTH), torch.nn.Tanh(), torch.nn.Linear(WIDTH, 7))


def train_one_step(model, optimizer, step, rank=0, ranks=1):
    batch = torch.randn(12, WIDTH, generator=torch.Generator().manual_seed(step))[rank::ranks]
    loss = (model(batch) - batch[:, :7]).square().mean()
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


def make_optimizer(model):
    return torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)


def main(run, last_step, kill_at_step=None):
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    model = fully_shard(make_model(), mesh=init_device_mesh("cpu", (ranks,)))
    optimizer = make_optimizer(model)
    state = {"model": model, "optim": optimizer}

    with meshckpt.Checkpointer(run, save_policy=meshckpt.every_n_steps(2)) as checkpointer:
        start, _ = checkpointer.restore(state)
        record = {"start": start, "losses": [], "libraries": [str(it) for it in loaded_libraries()]}
        for step in range((start or 0) + 1, last_step + 1):
            loss = train_one_step(model, optimizer, step, rank, ranks)
            dist.all_reduce(loss)
            record["losses"].append(loss.item() / ranks)
            if rank == 0:
                Path(f"{run}.json").write_text(json.dumps(record))
            checkpointer.save(step, state)
            if step == kill_at_step and rank == 0:
                os.kill(os.getpid(), signal.SIGKILL)
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
