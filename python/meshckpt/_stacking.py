"""Embedding tables that lie stacked and mod-sharded in one tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from . import _core
from ._geometry import Shape
from ._reader import StoredTensor
from ._tensor import Tensor


@dataclass(frozen=True)
class StackedTable:
    name: str
    """The name that it has as a plain tensor."""
    rows: int
    columns: int
    offset: int = 0
    """Its first row within every shard."""
    rotation: int = 0
    """The shard that holds its row 0."""


@dataclass(frozen=True)
class TableStacking:
    """Row r of a table is row `((r + rotation) % shards) * rows_per_shard + offset + r // shards` of the stack."""

    shards: int
    rows_per_shard: int
    columns: int
    tables: Sequence[StackedTable]

    def __post_init__(self) -> None:
        object.__setattr__(self, "tables", tuple(self.tables))

    @staticmethod
    def pack(shards: int, tables: Sequence[StackedTable]) -> TableStacking:
        """The smallest stack of `tables` in their order. It sets their offsets, and keeps their rotations."""
        return _from_fields(_core.pack_stacking(TableStacking(shards, 0, 0, tables)))

    @staticmethod
    def of(tensor: StoredTensor) -> TableStacking | None:
        """The stacking stored with a tensor, if there is one."""
        fields = _core.stored_stacking(tensor._locked.native, tensor.name)
        return None if fields is None else _from_fields(fields)

    @property
    def shape(self) -> Shape:
        """The shape of the stack. Raises if tables overlap, repeat a name or do not fit."""
        return tuple(_core.stacking_shape(self))

    def annotate(self, stack: Any) -> Tensor:
        """`stack`, an array or a `Tensor`, with this stacking to be stored beside it."""
        tensor = stack if isinstance(stack, Tensor) else Tensor(stack)
        return tensor._marked(lambda native: _core.with_stacking(native, self))


def _from_fields(fields: _core.StackingFields) -> TableStacking:
    shards, rows_per_shard, columns, tables = fields
    return TableStacking(shards, rows_per_shard, columns, [StackedTable(*table) for table in tables])
