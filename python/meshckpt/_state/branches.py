"""The nodes of containers that are stored by key."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .._errors import concerning
from .._frameworks import Branch
from .._objects.containers import branch_of, child_name, key_text, refilled, registered_branch, takes_any_keys
from .._objects.values import pack
from .nodes import Entries, Node, Outcome, StatefulNode
from .stored import Stored
from .structure import shell_of
from .survey import Answers


class BranchNode(Node):
    """A container that keeps its keys. Without `container`, the keys are no part of the names."""

    def __init__(self, name: str, branch: Branch, parts: Sequence[Node], container: Any = None) -> None:
        self.name = name
        self.parts = parts
        self._branch = branch
        self._container = container
        self._plain: Node | None = None

    def survey(self, answers: Answers) -> None:
        if self._container is not None and not self._is_told_by_names():
            self._describe(answers, self._branch.keys)
        super().survey(answers)

    def request(self, entries: Entries, stored: Stored) -> None:
        self._plain = self.request_as_plain(self._copy, entries, stored)
        if self._plain:
            return
        if self.name in stored.values and stored.names.any_under(self.name):
            entries.native.add_value(self.name, None)  # the container was empty on some rank, and that is no loss
        super().request(entries, stored)

    def finish(self, outcome: Outcome) -> Any:
        if self._plain:
            return self._plain.finish(outcome)
        children = [part.finish(outcome) for part in self.parts]
        with concerning(self.name):
            return self._branch.rebuild(children, outcome.in_place)

    def fits(self, stored: Stored) -> bool:
        if self._container is None:
            return True
        if not stored.names.any_under(self.name) or stored.leaf(self.name):
            return False
        if self.name not in stored.structure.shells:
            return True
        shell = stored.structure.shell(self.name)
        if takes_any_keys(shell) and takes_any_keys(self._container):
            return isinstance(shell, Sequence) == isinstance(self._container, Sequence)
        return any(key_text(key) in stored.structure.keys[self.name] for key in self._branch.keys)

    def takes(self, value: Any) -> bool:
        stored = branch_of(value)
        if not self.parts or stored is None or set(stored.keys) != set(self._branch.keys):
            return False
        by_key = dict(zip(stored.keys, stored.children, strict=True))
        return all(part.takes(by_key[key]) for key, part in zip(self._branch.keys, self.parts, strict=True))

    def _is_told_by_names(self) -> bool:
        is_dict = isinstance(self._container, Mapping) or registered_branch(self._container) is not None
        return is_dict and all(type(key) is str and "/" not in key for key in self._branch.keys)

    def _describe(self, answers: Answers, keys: Sequence[Any]) -> None:
        if answers.saving:
            answers.add("shells", self.name, shell_of(self._container))
        answers.add("keys", self.name, {key_text(key): pack(key, self.name) for key in keys})

    def _copy(self) -> Any:
        return self._branch.rebuild(list(self._branch.children), False)


class OpenBranchNode(BranchNode):
    """A container that gets the keys which it had at the save. `make` gives the node for one that it lacks."""

    def __init__(
        self, name: str, branch: Branch, parts: Sequence[Node], container: Any, make: Callable[[str], Node]
    ) -> None:
        super().__init__(name, branch, parts, container)
        self._make = make

    def survey(self, answers: Answers) -> None:
        keys = self._branch.keys
        if answers.saving and self._is_told_by_names():  # no restore can make a shard, so its key is of no use
            keys = [key for key, part in zip(keys, self.parts, strict=True) if not _is_shard(part)]
        self._describe(answers, keys)
        Node.survey(self, answers)

    def request(self, entries: Entries, stored: Stored) -> None:
        is_described = self.name in stored.structure.keys and stored.supplies(self.name)
        if is_described and takes_any_keys(self._container) and not any(it.is_of_module for it in self.parts):
            self._take_stored_keys(stored)
        super().request(entries, stored)

    def _take_stored_keys(self, stored: Stored) -> None:
        saved = stored.structure.keys_of(self.name)
        own = {key_text(key): (key, part) for key, part in zip(self._branch.keys, self.parts, strict=True)}
        if stored.structure.flattened and own and all(type(key) is int for key in self._branch.keys):
            saved = {text: int(text) if text.removeprefix("-").isdecimal() else key for text, key in saved.items()}
        items = {text: it for text, it in own.items() if self._stays(text, it[1], text in saved, stored)}
        # Where the checkpoint may hold more than is wanted, a dict's keys are how the caller chooses.
        if (stored.exact or not own or isinstance(self._container, Sequence)) and not stored.has_custom_adapters:
            present = {part.name for part in self.parts}
            for text, key in saved.items():
                name = child_name(self.name, text)
                is_lacking = text not in own and name not in present and stored.supplies(name)
                if is_lacking and stored.goes_here(name, held_here=False, held_by_some_decides=False):
                    items[text] = key, self._make(name)
        order = [text for text in saved if text in items] if items.keys() <= saved.keys() else list(items)
        shell = stored.structure.shell(self.name)
        is_builtin = type(self._container) in (dict, OrderedDict, list, tuple) and not stored.structure.flattened
        like = (
            shell
            if is_builtin and takes_any_keys(shell) and type(shell) is not type(self._container)
            else self._container
        )
        if order == list(own) and like is self._container:
            return
        keys, self.parts = [items[text][0] for text in order], [items[text][1] for text in order]
        self._branch = Branch(keys, [], lambda new, in_place: refilled(like, keys, new, in_place))

    def _stays(self, text: str, part: Node, was_saved: bool, stored: Stored) -> bool:
        name = child_name(self.name, text)
        if part.is_fixed() or stored.may_lack_entries or not stored.wanted(name):
            return True
        if was_saved or stored.names.reach(part.name):
            return stored.goes_here(name, held_here=True, held_by_some_decides=False)
        # A key of a new rank, such as its place in the data, is missed and not dropped.
        return stored.resized and not stored.held_by_all.get(name, True)


def _is_shard(node: Node) -> bool:
    return node.note is None and node.is_fixed() and not isinstance(node, BranchNode | StatefulNode)
