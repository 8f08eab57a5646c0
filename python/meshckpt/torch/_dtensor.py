"""Which boxes of the global tensor a DTensor's local shard holds.

torch's own `compute_local_shape_and_global_offset` gives one box, but a strided shard may hold several.
"""

from __future__ import annotations

import itertools
import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch

from .. import _core
from .._errors import Error
from .._objects.arrays import dtype_name
from . import _local

Rows = list[range]
"""The global indices that a shard holds along one dimension, in its local order."""


class Split(NamedTuple):
    """One mesh dimension's cut of a tensor dimension."""

    parts: int
    mine: int
    strides: int
    """The dimension is first cut into this many runs, and the shard is its part of each. 1 for a plain `Shard`."""


def is_dtensor(obj: object) -> bool:
    module = sys.modules.get("torch.distributed.tensor")
    return isinstance(obj, getattr(module, "DTensor", ()))


def local_of(tensor: torch.Tensor) -> torch.Tensor:
    with torch.no_grad():
        return _local.dense(tensor.to_local() if is_dtensor(tensor) else tensor)


def sharded_tensor(tensor: Any) -> _core.Tensor:
    if any(placement.is_partial() for placement in tensor.placements):
        raise Error("invalid_argument", "the DTensor is a pending partial sum: redistribute it to Shard or Replicate")
    dtype, shape = dtype_name(tensor.dtype), tuple(tensor.shape)
    coordinate = tensor.device_mesh.get_coordinate()
    if coordinate is None:  # this rank is not in its mesh
        return _core.Tensor.pieces(dtype, shape, [])
    local = local_of(tensor)
    splits = _splits_by_dimension(tensor, coordinate)
    rows = [held_rows(size, cuts, held) for size, cuts, held in zip(shape, splits, local.shape, strict=True)]
    pieces = [
        ([start for start, _ in runs], _local.borrow(local[tuple(within for _, within in runs)]))
        for runs in itertools.product(*(list(_with_local_slices(it)) for it in rows))
    ]
    return _core.Tensor.pieces(dtype, shape, pieces)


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


def _splits_by_dimension(tensor: Any, coordinate: Sequence[int]) -> list[list[Split]]:
    splits: list[list[Split]] = [[] for _ in tensor.shape]
    for axis, placement in enumerate(tensor.placements):
        if type(placement).__name__ in ("Shard", "_StridedShard"):
            strides = int(getattr(placement, "split_factor", 1))
            splits[placement.dim].append(Split(tensor.device_mesh.size(axis), coordinate[axis], strides))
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


def _with_local_slices(rows: Rows) -> Iterator[tuple[int, slice]]:
    position = 0
    for run in rows:
        yield run.start, slice(position, position + len(run))
        position += len(run)
