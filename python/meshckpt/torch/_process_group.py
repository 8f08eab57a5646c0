from __future__ import annotations

import os
import socket
from datetime import timedelta

import torch
import torch.distributed as dist

from .. import _core
from .._mesh import world_mesh


def init_process_group(backend: str | None = None, timeout: timedelta | None = None) -> None:
    """Collective over the job. Starts torch's default process group with MPI's ranks, or under torchrun with its.

    It sets RANK, WORLD_SIZE, LOCAL_RANK, MASTER_ADDR and MASTER_PORT as torchrun does, and under NCCL makes this
    rank's GPU the current one. The ranks meet at rank 0's host name and a free port, unless MASTER_ADDR or MASTER_PORT
    is set there. The default backend is NCCL for CUDA tensors, if there is a GPU, and gloo for the rest.
    """
    backend = backend or ("cpu:gloo,cuda:nccl" if torch.cuda.is_available() else "gloo")
    if _core.is_under_torchrun():
        _choose_gpu(backend, int(os.environ["LOCAL_RANK"]))
        dist.init_process_group(backend, timeout=timeout)
        return
    world = world_mesh()
    action = "start torch's process group"
    patience = timeout or dist.default_pg_timeout

    def listen() -> dist.TCPStore | None:
        if dist.is_initialized():
            raise RuntimeError("it is started already")
        if world.rank != 0:
            return None
        port = int(os.environ.get("MASTER_PORT", "0"))
        return dist.TCPStore(_own_address(), port, is_master=True, timeout=patience, wait_for_workers=False)

    server = world.together(action, listen)
    address, local_rank = _core.rendezvous(world._native, f"{server.host} {server.port}" if server else "")
    host, port = address.split()
    store = world.together(action, lambda: server or dist.TCPStore(host, int(port), timeout=patience))

    place = {"RANK": world.rank, "WORLD_SIZE": world.size, "LOCAL_RANK": local_rank}
    os.environ.update({name: str(number) for name, number in place.items()}, MASTER_ADDR=host, MASTER_PORT=port)
    world.together(action, lambda: _choose_gpu(backend, local_rank))
    dist.init_process_group(backend, store=store, rank=world.rank, world_size=world.size, timeout=timeout)


def _choose_gpu(backend: str, local_rank: int) -> None:
    if "nccl" in backend:
        torch.cuda.set_device(local_rank % max(1, torch.cuda.device_count()))


def _own_address() -> str:
    if address := os.environ.get("MASTER_ADDR"):
        return address
    try:
        socket.getaddrinfo(socket.gethostname(), None)
    except OSError:  # a laptop or a container whose own name does not resolve
        return "localhost"
    return socket.gethostname()
