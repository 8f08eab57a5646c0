"""A whole checkpoint as one nested object, for a program that has no state to restore into."""

from __future__ import annotations

from typing import Any, Literal

from ._errors import Error, concerning
from ._frameworks import NAMES, HostArray
from ._objects.arrays import from_host
from ._objects.containers import branch_of, child_name, refilled, takes_any_keys
from ._reader import PathLike, StoredTensor, open
from ._state.structure import Structure


class _Group(dict[str, Any]):
    """The entries whose names start alike, by the next part of the name."""

    def put(self, name: str, entry: Any) -> None:
        """For names in sorted order. One that continues an entry's name keeps its "/"."""
        first, slash, rest = name.partition("/")
        if slash and isinstance(self.setdefault(first, _Group()), _Group):
            self[first].put(rest, entry)
        else:
            self[name] = entry

    def take(self, name: str) -> list[Any]:
        """Removes what has this name, and gives it in a list, which is empty if there is none."""
        if name in self:
            return [self.pop(name)]
        first, _, rest = name.partition("/")
        taken = self[first].take(rest) if isinstance(self.get(first), _Group) else []
        if taken and not self[first]:
            del self[first]
        return taken


def read_tree(path: PathLike, *, library: Literal["numpy", "torch", "jax"] = "numpy") -> Any:
    """Local. Reads all of anything that `restore` takes, with each tensor whole, as an array of `library`.

    Containers come back as they were saved, and objects as their state. Per-rank state is a dict by rank, and a
    feed's a dict by feed. It needs no MPI.
    """
    if library not in ("numpy", *NAMES):
        raise Error("invalid_argument", f'library is "numpy", "torch" or "jax", not {library!r}')
    reader, entries = open(path), {}
    for name, entry in reader.items():
        if isinstance(entry, StoredTensor):
            with concerning(name):
                entry = from_host(HostArray(library, entry[...], dtype=entry.dtype_name), None, False)
        entries[name] = entry
    return as_tree(entries, Structure.decoded(reader._structure))


def as_tree(entries: dict[str, Any], structure: Structure) -> Any:
    root = _Group()
    for name in sorted(entries):
        root.put(name, entries[name])
    return _as_saved(root, "", structure)


def _as_saved(group: Any, name: str, structure: Structure) -> Any:
    if not isinstance(group, _Group):
        return group
    named = [(text, key, it) for text, key in structure.keys_of(name).items() for it in group.take(text)]
    named += [(text, text, it) for text, it in group.items()]
    items = {key: _as_saved(it, child_name(name, text), structure) for text, key, it in named}
    shell = structure.shell(name)
    if takes_any_keys(shell):
        return refilled(shell, list(items), list(items.values()), False)
    fields = branch_of(shell)
    return fields.rebuild([items.get(key) for key in fields.keys], False) if fields else items
