"""What a restore that is about to begin can ask for."""

from __future__ import annotations

import dataclasses
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from typing import Any

from .. import _core
from .._custom_adapters import native_adapter
from .._errors import Error
from .._options import RestoreOptions
from .._reader import Reader, StoredTensor


class Names:
    def __init__(self, names: Iterable[str]) -> None:
        self._set = set(names)
        self._sorted = sorted(self._set)

    def __contains__(self, name: str) -> bool:
        return name in self._set

    def under(self, parent: str) -> Iterator[str]:
        """Those that continue `parent` after a "/"."""
        prefix = f"{parent}/" if parent else ""
        for position in range(bisect_left(self._sorted, prefix), len(self._sorted)):
            if not self._sorted[position].startswith(prefix):
                return
            yield self._sorted[position]

    def any_under(self, parent: str) -> bool:
        return next(self.under(parent), None) is not None


class Stored:
    """A checkpoint's tensors and values, as they look through the ready-made adapters."""

    def __init__(self, reader: Reader, options: RestoreOptions) -> None:
        self.wanted = options.get("filter") or (lambda _: True)
        self.adapted = bool(options.get("adapters"))
        """Whether adapters may leave elements as they are, or supply names that are not listed here."""
        self.tensors: dict[str, StoredTensor] = reader.tensors
        """For their shapes and dtypes only."""
        self._reader = reader
        self._stored_name = {name: name for name in reader.value_names}
        if self.adapted:
            self._adapt(options)
        self.values = Names(self._stored_name)
        self.names = Names([*self.tensors, *self._stored_name])

    def value(self, name: str) -> Any:
        return self._reader[self._stored_name[name]]

    def is_one_value(self, name: str) -> bool:
        return name in self.values and not self.names.any_under(name)

    def _adapt(self, options: RestoreOptions) -> None:
        try:
            entries = _core.preview(self._reader._locked.native, [native_adapter(it) for it in options["adapters"]])
        except Error:
            return  # the restore reports it
        stored, values = self.tensors, self._stored_name
        self.tensors, self._stored_name = {}, {}
        for name, is_tensor, shape, (stored_name, *_) in entries:
            if is_tensor:
                self.tensors[name] = dataclasses.replace(stored[stored_name], shape=tuple(shape))
            elif stored_name in values:
                self._stored_name[name] = stored_name
