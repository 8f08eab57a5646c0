"""Modules in a state, and those that other objects hold."""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import torch

from .._errors import Error
from .._objects.arrays import dtype_name
from .._objects.containers import Accessor, branch_of, child_name
from .._objects.optimizer_layout import without_wrappers
from .._state.nodes import Node, StatefulNode
from .._state.parser import CLOSED, Marks, Parser
from ._composite import CompositeNode
from ._dtensor import memory_of

_SEARCH_DEPTH = 3
_SEARCH_WIDTH = 1024


class Marked:
    """A module that stands in a state with marks on its parameters, as `Tensor` gives them to one array.

    With `frozen`, those that need no gradient are marked as not changing between saves, so that a `Checkpointer` may
    link them. With `stored_as`, such as "bfloat16", the float32 ones are stored as that. Buffers get no marks.
    """

    def __init__(self, module: torch.nn.Module, *, frozen: bool = False, stored_as: Any = None) -> None:
        self.module = module
        self.frozen = frozen
        self.stored_as = stored_as


def module_node(obj: torch.nn.Module | Marked, name: str, parser: Parser) -> Node:
    """Names leave out DistributedDataParallel and torch.compile, so that a model restores with or without them."""
    inner = obj.module if isinstance(obj, Marked) else obj
    if not isinstance(inner, torch.nn.Module):
        raise Error("invalid_argument", f"Marked takes a module, not a {type(inner).__name__}")
    while isinstance(inner, torch.nn.parallel.DistributedDataParallel) or hasattr(inner, "_orig_mod"):
        inner = inner._orig_mod if hasattr(inner, "_orig_mod") else inner.module
    # Detaching DTensors takes a quarter of a save's stall, and only code that sees the state dict could tell.
    is_usual = _saves_as_usual(inner)
    state = inner.state_dict(keep_vars=True) if parser.memory and is_usual else inner.state_dict()
    branch = branch_of(state)
    if branch is None:
        raise Error("invalid_argument", "the module's state_dict is not a dict")
    marks = _marks(obj) if isinstance(obj, Marked) and not parser.stored else None
    keys, additions = list(map(without_wrappers, branch.keys)), [] if is_usual else _additions(inner, branch.children)
    node = parser.parse_branch(state, branch, name, CLOSED, keys, marks, additions)
    if parser.stored:
        _note_unsaved_buffers(inner, name, parser)
    return StatefulNode(obj, Accessor(inner.state_dict, inner.load_state_dict), node)


@contextlib.contextmanager
def watching(obj: Any, name: str, parser: Parser) -> Iterator[None]:
    """Finds out which parts of the state that `obj` gives come from its modules and optimizers."""

    def note_origin(optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
        parser.origins[id(state)] = state, optimizer

    held = list(_held_by(obj, _SEARCH_DEPTH))
    with contextlib.ExitStack() as hooks:
        for optimizer in (it for it in held if hasattr(it, "_optimizer_state_dict_post_hooks")):
            hooks.enter_context(optimizer.register_state_dict_post_hook(note_origin))
        yield
    for module in (it for it in held if isinstance(it, torch.nn.Module)):
        parser.module_memory.update(filter(None, map(memory_of, [*module.parameters(), *module.buffers()])))
        _note_unsaved_buffers(module, name, parser)


def _saves_as_usual(module: torch.nn.Module) -> bool:
    usual = torch.nn.Module
    return all(
        not it._state_dict_hooks
        and getattr(it.state_dict, "__func__", None) is usual.state_dict
        and type(it)._save_to_state_dict is usual._save_to_state_dict
        for it in module.modules()
    )


def _additions(module: torch.nn.Module, entries: Sequence[Any]) -> list[int]:
    """The positions of what its own code adds to its parameters and buffers, such as the history of a metric.

    If one of those is not there as it is, any entry may be made from it, so none counts as added.
    """
    own = [
        tensor
        for _, part in module.named_modules(remove_duplicate=False)
        for key, tensor in (*part._parameters.items(), *part._buffers.items())
        if tensor is not None and key not in part._non_persistent_buffers_set
    ]
    if len(entries) <= len(own):
        return []
    wanted = set(map(memory_of, own))
    found = [memory_of(it) if isinstance(it, torch.Tensor) else () for it in entries]
    return [position for position, it in enumerate(found) if it not in wanted] if wanted <= set(found) else []


def _held_by(obj: Any, depth: int) -> Iterator[Any]:
    """The modules and optimizers among an object's attributes, and in their containers."""
    if isinstance(obj, torch.nn.Module | torch.optim.Optimizer):
        yield obj
    if depth == 0 or isinstance(obj, torch.nn.Module | torch.Tensor | ModuleType | type):
        return
    inside = obj if isinstance(obj, list | tuple | dict) else getattr(obj, "__dict__", ())
    for it in itertools.islice(inside.values() if isinstance(inside, Mapping) else inside, _SEARCH_WIDTH):
        yield from _held_by(it, depth - 1)


def _note_unsaved_buffers(module: torch.nn.Module, name: str, parser: Parser) -> None:
    for path, part in module.named_modules():
        for key in part._non_persistent_buffers_set:
            if (buffer := part._buffers.get(key)) is not None:
                entry = child_name(name, without_wrappers(f"{path}.{key}".removeprefix(".")))
                parser.unsaved_buffers[entry] = name, not buffer.is_meta


def _marks(marked: Marked) -> Marks:
    parameters = list(marked.module.parameters())
    by_memory = functools.cache(lambda: {memory_of(it): it for it in parameters})
    frozen, dtype = marked.frozen, marked.stored_as

    def apply(node: Node) -> Node:
        arrays = list(node.arrays())
        parameter = by_memory().get(arrays[0].memory()) if arrays else None
        if parameter is None:
            return node
        if dtype is not None and parameter.dtype == torch.float32 and type(node) is not CompositeNode:
            arrays[0].marks += (lambda tensor: tensor.stored_as(dtype_name(dtype)),)
        for array in arrays if frozen and not parameter.requires_grad else ():
            array.marks += (lambda tensor: tensor.frozen(),)
        return node

    return Marks(apply, (frozen, dtype, [it.requires_grad for it in parameters]))
