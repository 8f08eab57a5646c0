"""The node of a `PerRank` or a `Feed`, whose value is stored as one string of bytes."""

from __future__ import annotations

import operator
from typing import Any

from .. import _core
from .._errors import Error, concerning
from .._objects.containers import accessor_of
from .._objects.unpacking import Unpacker, unpack_bytes
from .._objects.values import TAG, pack
from .._whole import Feed, PerRank
from .._wording import FIXED_FEEDS
from .nodes import Entries, Node, Outcome
from .stored import Stored


class BlobNode(Node):
    def __init__(self, name: str, holder: PerRank[Any] | Feed[Any]) -> None:
        self.name = name
        self._holder = holder
        self._feed = operator.index(holder.id) if isinstance(holder, Feed) else None
        self._shares = None if self._feed is None else _shares_of(holder.value)

    def save(self, entries: Entries) -> None:
        with concerning(self.name):
            value = pack(self._holder.value, self.name)
            value = value if self._shares is None else (TAG, "object", value, self._shares)
            entries.native.add_bytes(self.name, self._feed, _core.encode_value(value))

    def request(self, entries: Entries, stored: Stored) -> None:
        with concerning(self.name):
            if self._shares is not None and self._feed == 0:  # one feed speaks for all
                self._require_same_shares(stored)
            entries.native.add_bytes(self.name, self._feed, b"")

    def finish(self, outcome: Outcome) -> Any:
        holder = self._holder
        restored = outcome.native.restored_bytes(self.name, self._feed)
        with concerning(self.name):
            if isinstance(restored, bytes):
                # The holder is how the caller finds the value again, wherever the holder stands.
                holder.value = Unpacker(in_place=True).unpack(unpack_bytes(restored), holder.value)
            elif restored is not None and isinstance(holder, PerRank):
                holder.by_rank = {rank: Unpacker(False).unpack(unpack_bytes(data)) for rank, data in restored.items()}
                if hasattr(holder.value, "set_states"):
                    holder.value.set_states(holder.by_rank)
        return holder

    def is_fixed(self) -> bool:
        return True

    def _require_same_shares(self, stored: Stored) -> None:
        if self.name not in stored.reader.feed_names or not stored.wanted(self.name):
            return
        match unpack_bytes(stored.reader._locked.native.first_feed(self.name)):
            case (tag, "object", _, int(shares)) if tag == TAG and shares != self._shares:
                raise Error(
                    "mismatch",
                    f"its sampler cut the data into {shares} shares and now cuts it into {self._shares}, so the stored "
                    f"positions would repeat some samples and skip others  ({FIXED_FEEDS})",
                )


def _shares_of(loader: Any) -> int | None:
    """The number of loaders among which a sampler like torch's `DistributedSampler` divides the data."""
    if accessor_of(loader) is None:
        return None
    batches = getattr(loader, "batch_sampler", None)
    samplers = (getattr(loader, "sampler", None), batches, getattr(batches, "sampler", None))
    return next((it.num_replicas for it in samplers if type(getattr(it, "num_replicas", None)) is int), None)  # type: ignore[union-attr]
