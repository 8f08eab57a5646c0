"""Makes a group of the processes of a job that MPI did not start."""

from __future__ import annotations

import os
import secrets
import socket
from pathlib import Path
from typing import Any

from .. import _core
from .._frameworks import Job
from .engines import UCX_LIBRARY
from .interfaces import address_towards, devices_for, is_loopback
from .meeting import meeting


def connect(job: Job, deadline: float) -> _core.Group:
    """Collective over `job`."""
    if job.size == 1:
        return _core.lone_group()
    endpoints: list[_core.Endpoint] = []

    def listen() -> tuple[str, list[int]]:
        devices = devices_for(address_towards(plan["route_to"])) if plan["needs_network"] else ""
        endpoints.append(_core.Endpoint(UCX_LIBRARY, devices))
        return endpoints[0].address().hex(), [
            plan["lowest_rank_on_host"],
            plan["lowest_rank_in_container"],
            os.getpid(),
        ]

    with meeting(job, deadline) as ranks:
        plan = ranks.exchange(lambda: _whereabouts(job), _plans)
        known = ranks.exchange(listen, _introductions)
    members = {rank: (bytes.fromhex(address), place) for rank, (address, place) in known}
    return endpoints[0].join(job.rank, job.size, plan["secret"], members, deadline)


def _whereabouts(job: Job) -> dict[str, Any]:
    host = f"{socket.gethostname()} {Path('/proc/sys/kernel/random/boot_id').read_text()}"
    # Containers on one host can share memory only if they share these.
    namespaces = [Path("/proc/self/ns", kind).stat().st_ino for kind in ("ipc", "pid", "net")]
    return {"host": host, "memory": f"{host} {namespaces}", "address": address_towards(job.store_host())}


def _plans(everyone: list[dict[str, Any]]) -> list[dict[str, Any]]:
    shared = {"secret": secrets.randbits(64), "needs_network": len({it["memory"] for it in everyone}) > 1}
    outward = [it["address"] for it in everyone if it["address"] and not is_loopback(it["address"])]
    lowest: dict[str, int] = {}
    plans = []
    for rank, it in enumerate(everyone):
        # The store's own host may reach it by loopback, which leads to no other host.
        route_to = outward[0] if outward and (not it["address"] or is_loopback(it["address"])) else it["address"]
        on_host, in_container = (lowest.setdefault(it[place], rank) for place in ("host", "memory"))
        plans.append(
            {**shared, "route_to": route_to, "lowest_rank_on_host": on_host, "lowest_rank_in_container": in_container}
        )
    return plans


def _introductions(members: list[Any]) -> list[list[tuple[int, Any]]]:
    """Rank 0 learns of all, and the others of their neighbours in the tree and of themselves."""
    size = len(members)
    known = [range(size), *([rank, *_core.tree_neighbours(rank, size)] for rank in range(1, size))]
    return [[(other, members[other]) for other in others] for others in known]
