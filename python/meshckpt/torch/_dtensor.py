"""Which boxes of the global tensor a DTensor's local shard holds.

torch's own `compute_local_shape_and_global_offset` gives one box, but a strided shard may hold several.
"""

from __future__ import annotations

import functools
import itertools
import math
import sys
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .._errors import Error
from . import _local

Rows = list[range]
"""The global indices that a shard holds along one dimension, in its local order."""


class Split(NamedTuple):
    """One mesh dimension's cut of a tensor dimension."""

    parts: int
    mine: int
    strides: int
    """The dimension is first cut into this many runs, and the shard is its part of each. 1 for a plain `Shard`."""


Place = tuple[tuple[int, ...], tuple[int, ...] | None]
"""The sizes of a device mesh, and this rank's coordinate in it, if it is in it."""


class Cuts(NamedTuple):
    """For each dimension of a tensor: into how many parts it is cut, and which of them this rank has."""

    counts: list[int]
    position: list[int]
    are_equal: bool
    """Whether all shards are single boxes of one shape."""


def is_dtensor(obj: object) -> bool:
    return isinstance(obj, getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ()))


def local_part(tensor: Any) -> Any:
    return tensor._local_tensor if is_dtensor(tensor) else tensor


def memory_of(tensor: Any) -> Hashable | None:
    """Equal for a parameter and its entry in a state dict. Not the address: all empty shards have the same."""
    local = local_part(tensor)
    if local.is_meta or local.layout is not torch.strided or local.is_nested:
        return None
    if type(local) not in _local.PLAIN:
        if torch.nn.parameter.is_lazy(local):
            return None
        local = _local.first_plain(local)
    return local.untyped_storage(), local.storage_offset(), local.shape, local.stride(), local.dtype


def place_in(mesh: Any) -> Place:
    coordinate = mesh.get_coordinate()
    return tuple(mesh.shape), None if coordinate is None else tuple(coordinate)


def boxes_of(
    shape: Sequence[int], placements: Sequence[Any], place: Place, local_shape: Sequence[int]
) -> Iterator[tuple[list[int], list[int], list[int]]]:
    """Each box that a shard holds: its start in the tensor, its shape, and its start in the shard."""
    if (splits := _splits_by_dimension(len(shape), placements, place)) is None:
        return
    rows = [held_rows(size, cuts, held) for size, cuts, held in zip(shape, splits, local_shape, strict=True)]
    for runs in itertools.product(*(list(_with_local_starts(it)) for it in rows)):
        yield [run.start for run, _ in runs], [len(run) for run, _ in runs], [start for _, start in runs]


def cuts_of(tensor: Any) -> Cuts | None:
    """None on a rank that is not in its mesh."""
    placements, place = (tensor.placements, place_in(tensor.device_mesh)) if is_dtensor(tensor) else ((), ((), ()))
    if (splits := _splits_by_dimension(tensor.ndim, placements, place)) is None:
        return None
    counts, position, are_equal = [], [], True
    for size, cuts in zip(tensor.shape, splits, strict=True):
        order = _in_cutting_order(cuts)
        counts.append(math.prod(it.parts for it in cuts))
        position.append(functools.reduce(lambda index, it: index * it.parts + it.mine, order or cuts, 0))
        are_equal = are_equal and order is not None and size % counts[-1] == 0
    return Cuts(counts, position, are_equal)


def held_rows(size: int, splits: Sequence[Split], held: int) -> Rows:
    """`held` is the size of the local shard.

    FSDP2 marks with a strided shard that it cut last, and `distribute_tensor` cuts strictly left to right. The two
    agree on even shards, and on uneven ones the local size tells which was meant.
    """
    for order in (_in_cutting_order(splits), splits):
        if order is not None:
            rows = [range(size)]
            for split in order:
                rows = _cut(rows, split)
            if _count(rows) == held:
                return [run for run in rows if run]
    raise Error(
        "invalid_argument",
        f"the local shard has {held} of a dimension's {size} indices, but its placements give it {_count(rows)}",
    )


def _splits_by_dimension(ndim: int, placements: Sequence[Any], place: Place) -> list[list[Split]] | None:
    if any(placement.is_partial() for placement in placements):
        raise Error("invalid_argument", "the DTensor is a pending partial sum: redistribute it to Shard or Replicate")
    sizes, coordinate = place
    if coordinate is None:
        return None
    splits: list[list[Split]] = [[] for _ in range(ndim)]
    for axis, placement in enumerate(placements):
        if type(placement).__name__ in ("Shard", "_StridedShard"):
            strides = int(getattr(placement, "split_factor", 1))
            splits[placement.dim].append(Split(sizes[axis], coordinate[axis], strides))
        elif not placement.is_replicate():
            raise Error("unsupported", f"the DTensor placement {placement!r} is not known")
    return splits


def _in_cutting_order(splits: Sequence[Split]) -> list[Split] | None:
    """Plain cuts with the same effect, if each strided one stands for a cut that came after some to its right."""
    order: list[Split] = []
    for split in reversed(splits):
        before = [math.prod(it.parts for it in order[:count]) for count in range(len(order) + 1)]
        if split.strides not in before:
            return None
        order.insert(before.index(split.strides), split._replace(strides=1))
    return order


def _cut(rows: Rows, split: Split) -> Rows:
    runs = (_chunk(rows, split.strides, run) for run in range(split.strides))
    return [part for run in runs for part in _chunk(run, split.parts, split.mine)]


def _chunk(rows: Rows, parts: int, index: int) -> Rows:
    """As `torch.chunk` does: by ceiling division, so the last parts may be short or empty."""
    length = -(-_count(rows) // parts)
    skip = length * index
    kept = []
    for run in rows:
        kept.append(run[max(0, skip) : max(0, skip + length)])
        skip -= len(run)
    return kept


def _count(rows: Rows) -> int:
    return sum(map(len, rows))


def _with_local_starts(rows: Rows) -> Iterator[tuple[range, int]]:
    position = 0
    for run in rows:
        yield run, position
        position += len(run)
