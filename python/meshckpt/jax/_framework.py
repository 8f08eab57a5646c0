from __future__ import annotations

from collections import deque
from typing import Any

import jax
import numpy as np

from .. import _core
from .._errors import Error
from .._frameworks import Branch, Framework, HostArray, Job
from .._objects.arrays import numpy_dtype
from .._objects.containers import accessor_of
from .._state.nodes import Node
from .._state.parser import NodeMaker, Parser, Region
from .._state.stored import Stored
from . import _keys
from ._job import whole_job
from ._shards import JaxArrayNode, borrow_shard
from ._ties import TiedNode


class Jax(Framework, NodeMaker):
    name = "jax"

    def node(self, obj: Any, name: str, region: Region, parser: Parser) -> Node | None:
        if _is_jax_array(obj) or type(obj) is jax.ShapeDtypeStruct:
            parser.immutable = True
            return JaxArrayNode(parser.leaf_name(name), obj, region.is_open)
        if isinstance(obj, dict | list | tuple | deque) or (branch := self.branch(obj)) is None or accessor_of(obj):
            return None
        node = parser.parse_branch(obj, branch, name, region)
        return TiedNode(node, parser.places.setdefault(id(obj), (obj, []))[1]) if parser.stored else node

    def blank(self, note: Any, name: str, like: Any, region: Region, stored: Stored) -> Any:
        info = stored.tensors[name]
        data = jax.ShapeDtypeStruct(info.shape, numpy_dtype(info.original_dtype_name))
        generator = info.annotations.get(_keys.NOTE)
        return jax.eval_shape(lambda it: jax.random.wrap_key_data(it, impl=generator), data) if generator else data

    def branch(self, obj: Any) -> Branch | None:
        """Any registered pytree node, one level at a time."""
        if jax.tree_util.all_leaves([obj]) or obj is None:
            return None
        children, structure = jax.tree_util.tree_flatten_with_path(obj, is_leaf=lambda it: it is not obj)
        keys = [_key_of(path[0]) for path, _ in children]
        return Branch(keys, [child for _, child in children], lambda new, in_place: structure.unflatten(new), True)

    def borrow(self, array: Any, dtype: str | None) -> _core.Borrowed | None:
        return borrow_shard(_local(array), dtype) if _is_jax_array(array) else None

    def to_host(self, array: Any) -> HostArray | None:
        if not _is_jax_array(array):
            return None
        if _keys.is_key(array):
            return HostArray("jax", np.asarray(_local(jax.random.key_data(array))), str(jax.random.key_impl(array)))
        return HostArray("jax", np.asarray(_local(array)))

    def from_host(self, stored: HostArray, like: Any, in_place: bool) -> Any:
        array = jax.device_put(stored.array)
        if array.dtype != stored.array.dtype:
            raise Error("mismatch", f"JAX would narrow the stored {stored.array.dtype}: set jax_enable_x64")
        if stored.detail:
            array = jax.random.wrap_key_data(array, impl=stored.detail)
        placed = _is_jax_array(like) and like.committed and like.shape == array.shape
        return jax.device_put(array, like.sharding) if placed else array

    def is_placement(self, obj: Any) -> bool:
        kinds = jax.sharding.Sharding, jax.sharding.Mesh, jax.sharding.AbstractMesh, jax.sharding.PartitionSpec
        return isinstance(obj, kinds)

    def setting_of(self, obj: Any) -> tuple[str, str] | None:
        if isinstance(obj, jax.Device):
            return "device", f"{obj.platform}:{obj.id}"
        return ("type", np.dtype(obj).name) if isinstance(obj, type(jax.numpy.float32)) else None

    def setting(self, what: str, name: str) -> Any:
        if what == "type":
            return getattr(jax.numpy, numpy_dtype(name).name)
        platform, _, number = name.partition(":")
        return {device.id: device for device in jax.devices(platform)}[int(number)]

    def job(self) -> Job | None:
        return whole_job() if jax.distributed.is_initialized() else None


def _is_jax_array(obj: Any) -> bool:
    """Not by `isinstance` alone: Flax's variables are pytree nodes that pass for the array inside them."""
    return isinstance(obj, jax.Array) and jax.tree_util.all_leaves([obj])


def _local(array: Any) -> Any:
    if not array.is_fully_addressable:
        raise Error("invalid_argument", "the array spans several processes: put it directly in the state")
    return array


def _key_of(entry: Any) -> Any:
    return next((getattr(entry, field) for field in ("name", "key", "idx") if hasattr(entry, field)), str(entry))


FRAMEWORK = Jax()
