"""What the writers and the tests share. A writer runs under mpiexec, and does not import meshckpt."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor

STEPS = 4
WIDTH = 10


def join_ranks(folder):
    """They meet in a file, so no server is started."""
    rank, size = os.environ["OMPI_COMM_WORLD_RANK"], os.environ["OMPI_COMM_WORLD_SIZE"]
    os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE=size, LOCAL_WORLD_SIZE=size, MASTER_ADDR="127.0.0.1")
    folder.mkdir(parents=True, exist_ok=True)
    dist.init_process_group("gloo", f"file://{folder}/rendezvous", rank=int(rank), world_size=int(size))


def run_writer(write):
    folder = Path(sys.argv[1])
    join_ranks(folder)
    write(folder)
    dist.barrier()
    dist.destroy_process_group()


def new_model(seed):
    """The last layer has two rows, so one of three ranks holds nothing of it."""
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(WIDTH, 7), nn.LayerNorm(7), nn.Linear(7, 2))


def sharded(model):
    return fully_shard(model, mesh=init_device_mesh("cpu", (dist.get_world_size(),)))


def new_optimizer(model, lr=0.01):
    matrices, others = ([it for it in model.parameters() if (it.ndim > 1) == wanted] for wanted in (True, False))
    return torch.optim.AdamW([{"params": matrices}, {"params": others, "weight_decay": 0.0, "lr": 2 * lr}], lr=lr)


def new_scheduler(optimizer):
    return torch.optim.lr_scheduler.MultiStepLR(optimizer, [1, 3, 9], gamma=0.5)


def batches(count=STEPS):
    return torch.randn(count, 4, WIDTH, generator=torch.Generator().manual_seed(1))


def train_step(model, optimizer, scheduler, batch):
    model(batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    scheduler.step()


def observed(model, optimizer, scheduler):
    """Collective. All that the live objects hold, with whole tensors."""

    def whole(tensor):
        return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().clone()

    def by_key(mapping):
        return dict(sorted(mapping.items()))

    parameters = list(model.parameters())
    return {
        "weights": [whole(it) for it in parameters],
        "slots": [{key: whole(slot) for key, slot in by_key(optimizer.state[it]).items()} for it in parameters],
        "groups": [
            {key: it for key, it in by_key(group).items() if "param" not in key} for group in optimizer.param_groups
        ],
        "scheduler": by_key(scheduler.state_dict()),
    }


def record(expected, path):
    if dist.get_rank() == 0:
        torch.save(expected, path)


def recorded(path):
    return torch.load(path, weights_only=False)
