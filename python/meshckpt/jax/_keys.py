"""Typed random keys refuse DLPack and NumPy, so their data is stored, with the name of their generator."""

from __future__ import annotations

from typing import Any

import jax
from jax.sharding import NamedSharding, PartitionSpec

NOTE = "jax.random.key"
"""The annotation that marks a stored tensor as keys."""


def is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def generator_of(keys: Any) -> Any:
    """For `jax.random.wrap_key_data`. The keys may be abstract."""
    found = []
    jax.eval_shape(lambda it: found.append(jax.random.key_impl(it)), jax.ShapeDtypeStruct(keys.shape, keys.dtype))
    return found[0]


def abstract_data(keys: Any) -> Any:
    return jax.eval_shape(jax.random.key_data, jax.ShapeDtypeStruct(keys.shape, keys.dtype))


def data_sharding(sharding: Any, data_dimensions: int) -> Any:
    """The data has more dimensions than the keys, and those are not split."""
    if not isinstance(sharding, NamedSharding):
        return sharding
    return sharding.update(spec=PartitionSpec(*sharding.spec, *[None] * (data_dimensions - len(sharding.spec))))
