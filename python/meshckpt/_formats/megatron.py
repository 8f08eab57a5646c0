"""What Megatron's `dist_checkpointing` makes of DCP: sharded objects, common state, and flattened ranges."""

from __future__ import annotations

import dataclasses
import itertools
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .contents import Files, Unread, damaged
from .dcp_chunks import ChunkReader
from .torch_tensors import dense_strides, read_view, sizes

COMMON_STATE = "common_state/shard_0_1"
_SHARDED_OBJECT = re.compile(r"(.+)/(shard_[\d.]*_[\d.]*)")


def parts_of(tree: dict[str, Any], metadata: dict[str, Any]) -> list[Any]:
    """The tensors by Megatron's keys, its sharded objects by key and then by shard, and the common state."""
    tensors: dict[str, Any] = {}
    objects: dict[str, dict[str, Any]] = {}
    notes = metadata.get("mcore_data") or {}
    for key, entry in tree.items():
        if not isinstance(entry, Unread) and (match := _SHARDED_OBJECT.fullmatch(key)):
            if type(entry) is not list or not entry:
                raise damaged(f"the sharded object {key!a} is not in a list")
            objects.setdefault(match[1], {})[match[2]] = entry[0]
        elif (shape := notes.get(key, {}).get("nd_reformulated_orig_global_shape")) is not None:
            tensors[key] = _unflattened(key, entry, sizes(tuple(shape)))
        else:
            tensors[key] = entry
    return [tensors, objects, *objects.pop("common_state", {}).values()]


def _unflattened(key: str, stored: Unread, shape: tuple[int, ...]) -> Unread:
    """With flattened ranges, a tensor is stored as a grid of its shards, and a last dimension for their elements."""
    *grid, elements = stored.shape
    shard = tuple(size // max(1, count) for size, count in zip(shape, grid, strict=False))
    whole = tuple(size * count for size, count in zip(shard, grid, strict=False))
    if not 0 < len(shape) == len(grid) or whole != shape or math.prod(shard) != elements:
        raise damaged(f"{key!a} is stored as {list(stored.shape)}, which is no flattened form of {list(shape)}")
    return dataclasses.replace(stored, shape=shape, place={"flattened": stored.place, "shard": shard})


class RangeReader(ChunkReader):
    """Reads tensors with flattened ranges too."""

    def read(self, place: Any, start: Sequence[int], out: NDArray[Any], files: Files) -> None:
        if not isinstance(place, dict) or "flattened" not in place:
            super().read(place, start, out, files)
            return
        shard = place["shard"]
        spans = zip(start, out.shape, shard, strict=True)
        for cell in itertools.product(*(range(at // size, (at + count - 1) // size + 1) for at, count, size in spans)):
            offsets = [at - index * size for at, index, size in zip(start, cell, shard, strict=True)]
            part = out[tuple(slice(max(0, -at), size - at) for at, size in zip(offsets, shard, strict=True))]
            as_file: Any = _ShardAsFile(self, place["flattened"], cell, out.dtype, files)
            read_view((0, 0, dense_strides(shard)), [max(0, it) for it in offsets], part, as_file)


@dataclasses.dataclass
class _ShardAsFile:
    """The elements of one cell of the grid, as the bytes that `read_view` asks for."""

    chunks: ChunkReader
    place: Any
    cell: tuple[int, ...]
    dtype: np.dtype[Any]
    files: Files

    def read(self, _: int, offset: int, out: NDArray[np.uint8]) -> None:
        elements = out.view(self.dtype).reshape(*[1] * len(self.cell), -1)
        self.chunks.read(self.place, [*self.cell, offset // self.dtype.itemsize], elements, self.files)
