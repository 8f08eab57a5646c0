from __future__ import annotations

from urllib.parse import urlsplit

import jax
from jax._src.distributed import global_state  # JAX has no public way to its store

from .._frameworks import Job


def whole_job() -> Job:
    def put(key: str, text: str) -> None:
        global_state.client.key_value_set(key, text, allow_overwrite=True)

    def get(key: str) -> str | None:
        try:
            return global_state.client.key_value_try_get(key)
        except jax.errors.JaxRuntimeError as error:
            if "NOT_FOUND" not in str(error):
                raise
            return None

    def store_host() -> str | None:
        return urlsplit(f"//{global_state.coordinator_address}").hostname

    return Job("JAX", global_state.process_id, global_state.num_processes, global_state, put, get, store_host)
