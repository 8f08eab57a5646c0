"""Megatron-Core's sharded state dicts, in place of `dist_checkpointing.save` and `load`.

A `ShardedTensor` is stored under its key, as pieces of the whole. The shards of a `ShardedObject` are the feeds of one
entry, since a feed, like such a shard, belongs to a number and not to a rank. All else is the common state.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import megatron.core
import torch
from megatron.core.dist_checkpointing.dict_utils import dict_list_map_outplace, merge, nested_values
from megatron.core.dist_checkpointing.mapping import (
    ShardedBase,
    ShardedObject,
    ShardedTensor,
    apply_factory_merges,
    is_main_replica,
)
from megatron.core.dist_checkpointing.state_dict_utils import load_preprocess, save_preprocess
from megatron.core.dist_checkpointing.utils import extract_sharded_base
from megatron.core.fp8_utils import is_float8tensor

from .. import _checkpointer, _core, _engine, _reader, adapters
from .._errors import Error
from .._geometry import Box
from .._mesh import Mesh, world_mesh
from .._options import RestoreOptions, SaveOptions
from .._reader import PathLike
from .._reports import SaveReport
from .._state.walk import evaluated
from .._tensor import Tensor
from .._whole import Feed
from ._versions import require_version

if TYPE_CHECKING:
    from typing_extensions import Unpack

require_version("megatron-core", megatron.core.__version__, (0, 13), (0, 22))

__all__ = ["Checkpointer", "load", "load_common_state_dict", "save"]

StateDict = dict[str, Any]

_COMMON = "common_state"


def save(
    sharded_state_dict: StateDict, path: PathLike, *, mesh: Mesh | None = None, **options: Unpack[SaveOptions]
) -> SaveReport:
    """Collective. Saves a sharded state dict as the directory `path`, and returns when it is durable."""
    mesh = mesh or world_mesh()
    return _engine.save(path, lambda: _entries_to_save(sharded_state_dict, mesh), mesh=mesh, **options)


def load(
    sharded_state_dict: StateDict, path: PathLike, *, mesh: Mesh | None = None, **options: Unpack[RestoreOptions]
) -> StateDict:
    """Collective. Returns the state dict that `dist_checkpointing.load` would, whatever parallelism saved it."""
    request = _Request(sharded_state_dict, mesh or world_mesh(), options)
    _engine.restore(path, request.entries, mesh=mesh, **request.options)
    return request.result()


def load_common_state_dict(path: PathLike) -> StateDict:
    """Local. What was saved beside the sharded tensors and objects, such as `args` and `content_metadata`."""
    return _reader.open(path)[_COMMON][0]


class Checkpointer(_checkpointer.Checkpointer):
    """A `meshckpt.Checkpointer` whose states are sharded state dicts, or functions that return one.

    A restore returns the step and what `load` returns, or None twice if there is no step.
    """

    def prepare(self, state: Any) -> None:
        super().prepare(lambda: _entries_to_save(state, self._mesh))

    def save(self, step: int, state: Any, **options: Any) -> bool:
        return super().save(step, lambda: _entries_to_save(state, self._mesh), **options)

    def restore(self, state: Any, **options: Unpack[RestoreOptions]) -> tuple[int | None, Any]:
        request = _Request(state, self._mesh, options)
        step, _ = super().restore(request.entries, **request.options)
        return step, None if step is None else request.result()

    def restore_next(
        self, state: Any, timeout: float = math.inf, **options: Unpack[RestoreOptions]
    ) -> tuple[int | None, Any]:
        request = _Request(state, self._mesh, options)
        step, _ = super().restore_next(request.entries, timeout, **request.options)
        return step, None if step is None else request.result()


def _entries_to_save(state: Any, mesh: Mesh) -> dict[str, Any]:
    sharded, common = save_preprocess(_working_copy(state), validate_access_integrity=False)
    # Replicas of a tensor are equal, so all ranks share the writing. Those of an object need not be.
    objects = [it for it in _all(ShardedObject, sharded) if is_main_replica(it.replica_id)]
    tensors = sorted(_all(ShardedTensor, sharded), key=lambda it: not is_main_replica(it.replica_id))
    entries = _Pieces(tensors).entries() | _feed_entries(objects)
    return entries | ({_COMMON: Feed(0, common)} if mesh.rank == 0 else {})


class _Request:
    """One load: the entries to restore, and then the state dict that they make. Collective throughout."""

    def __init__(self, state: Any, mesh: Mesh, options: RestoreOptions) -> None:
        self._mesh = mesh
        padded = mesh.together("restore", lambda: self._take_apart(state))
        of_all_stages = {key for keys in mesh._distinct(padded) for key in _core.decode_value(keys)}
        self.options: RestoreOptions = {
            "validation": "contains_state_up_to_dtype",
            "adapters": [adapters.resize(key) for key in sorted(of_all_stages)],
            **options,
        }

    def result(self) -> StateDict:
        return self._mesh.together("restore", self._put_together)

    def _take_apart(self, state: Any) -> bytes:
        """Returns the keys of the tensors whose shape may differ, as that of a padded vocabulary does."""
        sharded, self._nonpersistent, self._factories = load_preprocess(_working_copy(state))
        self._sharded, _ = extract_sharded_base(sharded)
        tensors = _all(ShardedTensor, self._sharded)
        for tensor in tensors:
            tensor.init_data("cpu")
        self._pieces = _Pieces(tensors)
        self._feeds = _feed_entries(_all(ShardedObject, self._sharded))
        self._common: Feed[Any] = Feed(0, {})
        self.entries = self._pieces.entries() | self._feeds | {_COMMON: self._common}
        return _core.encode_value([it.key for it in tensors if it.allow_shape_mismatch])

    def _put_together(self) -> StateDict:
        self._pieces.fill_twins()
        objects = {(name, feed.id): feed.value for name, feeds in self._feeds.items() for feed in feeds}

        def loaded(shard: Any) -> Any:
            return (objects[_feed_of(shard)] if isinstance(shard, ShardedObject) else shard).data

        state = merge(merge(self._common.value, self._nonpersistent), dict_list_map_outplace(loaded, self._sharded))
        return apply_factory_merges(state, self._factories)


def _working_copy(state: Any) -> StateDict:
    """Megatron's helpers change the dicts and the shards that they are given."""

    def copied(leaf: Any) -> Any:
        if not isinstance(leaf, ShardedBase):
            return leaf
        leaf = copy.copy(leaf)
        if is_float8tensor(leaf.data):  # Transformer Engine's, which Megatron also stores dequantized
            leaf.data = leaf.data.dequantize()
        return leaf

    state = evaluated(state)
    if not isinstance(state, dict):
        raise Error("invalid_argument", f"a sharded state dict is a dict, not a {type(state).__name__}")
    return dict_list_map_outplace(copied, state)


def _all(kind: type, sharded: StateDict) -> list[Any]:
    shards = list(nested_values(sharded))
    if other := next((it for it in shards if not isinstance(it, ShardedTensor | ShardedObject)), None):
        raise Error("unsupported", f"a {type(other).__name__} is no ShardedTensor or ShardedObject", other.key)
    return [it for it in shards if isinstance(it, kind)]


class _ObjectShard:
    """A restore replaces `data`, and leaves the caller's object as it is."""

    def __init__(self, data: Any) -> None:
        self.data = data

    def state_dict(self) -> StateDict:
        return {"data": self.data}

    def load_state_dict(self, state: StateDict) -> None:
        self.data = state["data"]


def _feed_of(shard: Any) -> tuple[str, int]:
    """The name has the number of shards, since an object that was cut in another way does not fit."""
    number = 0
    for offset, size in zip(shard.global_offset, shard.global_shape, strict=True):
        number = number * size + offset
    return f"{shard.key}/shards_{'.'.join(map(str, shard.global_shape))}", number


def _feed_entries(objects: Sequence[Any]) -> dict[str, list[Feed[Any]]]:
    entries: dict[str, list[Feed[Any]]] = {}
    for (name, number), shard in {_feed_of(it): it for it in objects}.items():
        entries.setdefault(name, []).append(Feed(number, _ObjectShard(shard.data)))
    return entries


class _Pieces:
    """A rank's `ShardedTensor`s, gathered by key: the layers of a block are parts of one tensor."""

    def __init__(self, tensors: Sequence[Any]) -> None:
        self._first: dict[str, Any] = {}
        self._pieces: dict[str, dict[Box, Any]] = {}
        self._twins: list[tuple[Any, Any]] = []  # a rank may hold one box twice, as with a tied embedding
        for tensor in tensors:
            first = self._first.setdefault(tensor.key, tensor)
            if tensor.data is None:
                raise Error("invalid_argument", "a ShardedTensor has no data to save", tensor.key)
            if type(tensor.data) not in (torch.Tensor, torch.nn.Parameter):
                raise Error(
                    "unsupported", f"its data is a {type(tensor.data).__name__}, not a plain tensor", tensor.key
                )
            if (tuple(first.global_shape), first.data.dtype) != (tuple(tensor.global_shape), tensor.data.dtype):
                raise Error("invalid_argument", "its shards differ in their global shape or dtype", tensor.key)
            for box, data in _boxes_of(tensor):
                if (kept := self._pieces.setdefault(tensor.key, {}).setdefault(box, data)) is not data:
                    self._twins.append((data, kept))

    def entries(self) -> dict[str, Any]:
        return {key: Tensor.pieces(self._first[key].global_shape, it.items()) for key, it in self._pieces.items()}

    def fill_twins(self) -> None:
        for twin, restored in self._twins:
            twin.copy_(restored)


def _boxes_of(tensor: Any) -> Iterator[tuple[Box, Any]]:
    """Each with a view of the data."""
    data, shape = tensor.data.detach(), (1,) * tensor.prepend_axis_num + tuple(tensor.local_shape)
    if tensor.flattened_range is None:
        yield Box(tensor.global_offset, shape), data[(None,) * tensor.prepend_axis_num]
        return
    begin = position = tensor.flattened_range.start
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    while left := tensor.flattened_range.stop - position:
        index = [position // stride % size for stride, size in zip(strides, shape, strict=True)]
        axis = next(it for it, stride in enumerate(strides) if position % stride == 0 and stride <= left)
        rows = min(left // strides[axis], shape[axis] - index[axis])
        start = [offset + it for offset, it in zip(tensor.global_offset, index, strict=True)]
        box = Box(start, (*(1,) * axis, rows, *shape[axis + 1 :]))
        yield box, data[position - begin :][: box.size].view(box.shape)
        position += box.size
