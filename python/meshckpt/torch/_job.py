from __future__ import annotations

import torch.distributed as dist

from .._frameworks import Job


def job_of(group: dist.ProcessGroup) -> Job:
    """The store is the group's own part of the job's."""

    def store() -> dist.Store:
        return dist.distributed_c10d._get_process_group_store(group)

    def get(key: str) -> str | None:
        return store().get(key).decode() if store().check([key]) else None

    def store_host() -> str | None:
        inner = store()
        while isinstance(inner, dist.PrefixStore):
            inner = inner.underlying_store
        return inner.host if isinstance(inner, dist.TCPStore) else None

    def put(key: str, text: str) -> None:
        store().set(key, text)

    return Job("torch.distributed", group.rank(), group.size(), group, put, get, store_host)
