"""What a restore that is about to begin can ask for."""

from __future__ import annotations

import dataclasses
import functools
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from .. import _core
from .._custom_adapters import native_adapter
from .._errors import Error
from .._frameworks import frameworks
from .._mesh import Mesh
from .._options import RestoreOptions
from .._reader import STRUCTURE, Reader, StoredTensor
from .structure import Structure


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

    def reach(self, name: str) -> bool:
        """Whether `name` is one of them, or a container of some."""
        return name in self._set or self.any_under(name)


class Stored:
    """A checkpoint's tensors and values, as they look through the ready-made adapters."""

    def __init__(self, mesh: Mesh, reader: Reader, options: RestoreOptions, wrappers: Iterable[str] = ()) -> None:
        adapters, validation = options.get("adapters") or (), options.get("validation") or "exact"
        self.wanted = options.get("filter") or (lambda _: True)
        self.adapted = bool(adapters)
        """Whether adapters may leave elements as they are, or change shapes in ways that are not listed here."""
        self.has_custom_adapters = not all(isinstance(it, _core.Adapter) for it in adapters)
        """Those may supply names that are not listed here, and use up names that are."""
        self.may_lack_entries = self.adapted or bool(options.get("may_be_missing"))
        self.exact = validation.startswith("exact")
        self.casts = validation.endswith("dtype")
        self.resized = reader.metadata.ranks != mesh.size
        self.structure = Structure.decoded(reader._structure)
        self.structure_entry = STRUCTURE if reader._structure_is_value else None
        """What the adapters call the structure, if it is an entry. A restore must use that up."""
        self.held_by_all: dict[str, bool] = {}
        """As the survey of the states that are being restored has it."""
        self.tensors: dict[str, StoredTensor] = reader.tensors
        """For their shapes and dtypes only."""
        self.reader = reader
        self._rank = mesh.rank
        self._wrappers = {*wrappers, *(it for framework in frameworks() for it in framework.wrappers)}
        self._stored_name = {name: name for name in reader.value_names}
        if self.adapted:
            self._adapt(options)
        self.values = Names(self._stored_name)
        self.names = Names([*self.tensors, *self._stored_name])

    def value(self, name: str) -> Any:
        return self.reader[self._stored_name[name]]

    def is_one_value(self, name: str) -> bool:
        return name in self.values and not self.names.any_under(name)

    def supplies(self, name: str) -> bool:
        """Whether the restore has anything for `name`, or for something within it."""
        return (name in self.names and bool(self.wanted(name))) or any(map(self.wanted, self.names.under(name)))

    def leaf(self, name: str) -> Any:
        """The structure's note on it, or None."""
        return self.structure.leaves.get(self._before_adapters(name))

    def goes_here(self, name: str, held_here: bool, held_by_some_decides: bool) -> bool:
        """Whether this rank gets a stored key or slot. Copies on ranks that never use them would go stale."""
        savers, by_all = self.structure.holders.get(self._before_adapters(name)), self.held_by_all.get(name)
        if by_all is False and (held_by_some_decides or self.resized or savers is not None):
            return held_here
        if savers is None or (self.resized and by_all):
            return True
        if self.resized:
            raise Error(
                "mismatch",
                f"only some of the {self.reader.metadata.ranks} ranks that saved had it, and the number of ranks has "
                "changed. Let the ranks that are to have it create it before the restore, as an optimizer does in its "
                "first step",
                name,
            )
        return self._rank in savers

    def without_regard_to_wrappers(self, names: Sequence[str]) -> list[str]:
        """The names of some siblings. Each that is not stored gives way to one that is, but for wrappers."""
        taken, found = set(names), []
        for name in names:
            if self._wrappers and not self.names.reach(name):
                matches = self._by_bare_name.get(self._bare(name), set()) - taken
                name = matches.pop() if len(matches) == 1 else name
                taken.add(name)
            found.append(name)
        return found

    @functools.cached_property
    def _by_bare_name(self) -> dict[str, set[str]]:
        found: dict[str, set[str]] = {}
        for name in self.names.under(""):
            while name and name not in (alike := found.setdefault(self._bare(name), set())):
                alike.add(name)
                name = name.rpartition("/")[0]
        return found

    def _bare(self, name: str) -> str:
        parent, slash, key = name.rpartition("/")
        *path, last = key.split(".")
        return parent + slash + ".".join([*(it for it in path if it not in self._wrappers), last])

    def _before_adapters(self, name: str) -> str:
        return self.tensors[name].name if name in self.tensors else self._stored_name.get(name, name)

    def _adapt(self, options: RestoreOptions) -> None:
        try:
            entries = _core.preview(self.reader._locked.native, [native_adapter(it) for it in options["adapters"]])
        except Error:
            return  # the restore reports it
        stored, values = self.tensors, self._stored_name
        self.tensors, self._stored_name, self.structure_entry = {}, {}, None
        for name, is_tensor, shape, (stored_name, *_) in entries:
            if is_tensor:
                self.tensors[name] = dataclasses.replace(stored[stored_name], shape=tuple(shape))
            elif stored_name in values:
                self._stored_name[name] = stored_name
            elif stored_name == STRUCTURE:
                self.structure_entry = name
