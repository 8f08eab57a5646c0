from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any

import torch
import torch.distributed as dist

from .. import _core
from .._errors import Error
from .._frameworks import Branch, Framework, HostArray, Job, Span
from .._objects.containers import Accessor, branch_of
from .._objects.optimizer_layout import BARE
from .._state.branches import BranchNode
from .._state.nodes import Node, StatefulNode
from .._state.parser import CLOSED, NodeMaker, Parser, Region
from .._state.remembered import Forms
from .._state.stored import Stored
from . import _blanks, _local, _modules
from ._dtensor import is_dtensor, local_part, memory_of
from ._flat_optimizer import FlatOptimizerNode, is_flat_but_stored_nested
from ._job import job_of
from ._optimizer import OptimizerNode, blank_state, is_optimizer_state
from ._slots import tensor_node
from ._stages import Stages
from ._tensors import EXTRA_STATE, TensorNode, are_simple, forms_of
from ._zero import ZeroNode, zero_of


class Torch(Framework, NodeMaker):
    name = "torch"
    wrappers = ("module", "_orig_mod", "_checkpoint_wrapped_module", "_fsdp_wrapped_module")

    def node(self, obj: Any, name: str, region: Region, parser: Parser) -> Node | None:
        if not region.is_open and name.endswith(EXTRA_STATE):
            return parser.parse(obj, name, region.opened())
        if isinstance(obj, torch.Tensor):
            return _tensor_node(obj, parser.leaf_name(name), region, parser)
        if isinstance(obj, torch.nn.Module | _modules.Marked):
            return _modules.module_node(obj, name, parser)
        if isinstance(obj, torch.optim.Optimizer):
            return _optimizer_node(obj, name, parser)
        if isinstance(obj, Stages):
            branch = Branch(range(len(obj.parts)), obj.parts, lambda children, in_place: obj)
            return BranchNode(name, branch, [parser.parse(part, name) for part in obj.parts])
        if region.is_open and isinstance(obj, OrderedDict) and hasattr(obj, "_metadata") and (own := branch_of(obj)):
            return parser.parse_branch(obj, own, name, CLOSED) if obj else None  # only a module gives such a dict
        if is_flat_but_stored_nested(obj, name, parser):
            return FlatOptimizerNode(name, obj, parser)
        return OptimizerNode(name, obj, None, parser, region.is_open) if is_optimizer_state(obj) else None

    def blank(self, note: Any, name: str, like: Any, region: Region, stored: Stored) -> Any:
        return blank_state(note) if note[1] == BARE else _blanks.blank(name, note, region.parameter, stored, like)

    def are_simple(self, names: Sequence[str], objects: Sequence[Any]) -> list[bool]:
        return are_simple(names, objects)

    def forms(self, arrays: Sequence[Any]) -> Forms:
        return forms_of(arrays)

    def watching(self, obj: Any, name: str, parser: Parser) -> AbstractContextManager[None]:
        return _modules.watching(obj, name, parser)

    def borrow(self, array: Any, dtype: str | None) -> _core.Borrowed | None:
        return _local.borrow(_not_distributed(array), dtype) if isinstance(array, torch.Tensor) else None

    def to_host(self, array: Any) -> HostArray | None:
        return _local.to_host(_not_distributed(array)) if isinstance(array, torch.Tensor) else None

    def from_host(self, stored: HostArray, like: Any, in_place: bool) -> Any:
        return _local.from_host(stored, like, in_place)

    def memory_of(self, array: Any) -> Hashable | None:
        return memory_of(array) if isinstance(array, torch.Tensor) else None

    def span_of(self, array: Any) -> Span | None:
        if not isinstance(array, torch.Tensor):
            return None
        local = _local.first_plain(local_part(array))
        return Span.of(local.data_ptr(), local.shape, [it * local.itemsize for it in local.stride()], local.itemsize)

    def setting_of(self, obj: Any) -> tuple[str, str] | None:
        is_setting = isinstance(obj, torch.dtype | torch.device | torch.layout | torch.memory_format)
        return (type(obj).__name__, str(obj).removeprefix("torch.")) if is_setting else None

    def setting(self, what: str, name: str) -> Any:
        if what in ("layout", "memory_format") and type(constant := vars(torch).get(name)).__name__ == what:
            return constant
        return torch.device(name) if what == "device" else _local.dtype_named(name)

    def job(self) -> Job | None:
        return job_of(dist.group.WORLD) if dist.is_available() and dist.is_initialized() else None

    def job_of(self, comm: Any) -> Job | None:
        return job_of(comm) if dist.is_available() and isinstance(comm, dist.ProcessGroup) else None


def _not_distributed(tensor: torch.Tensor) -> torch.Tensor:
    if is_dtensor(tensor):
        raise Error("invalid_argument", "a DTensor is stored by its own placements: put it directly in the state")
    return tensor


def _tensor_node(tensor: torch.Tensor, name: str, region: Region, parser: Parser) -> Node:
    node = tensor_node(name, tensor)
    if not region.is_slot:
        parser.arrays[name] = tensor
    if region.is_open:
        node.is_of_module = bool(parser.module_memory) and memory_of(tensor) in parser.module_memory
        if not node.is_of_module and (region.is_slot or type(node) is TensorNode):
            node.note = _blanks.note_on(tensor, name, region.parameter)
        elif not (node.is_of_module or is_dtensor(tensor)):
            with suppress(Error):  # a subclass whose settings are no plain data restores only into its like
                node.note = _blanks.note_on(tensor, name, None)
        if type(node) is TensorNode:
            node.may_be_replaced = not node.is_of_module
    return node


def _optimizer_node(optimizer: torch.optim.Optimizer, name: str, parser: Parser) -> Node:
    if zero := zero_of(optimizer, parser):
        return ZeroNode(name, optimizer, zero, parser)
    with _modules.watching(optimizer, name, parser) if parser.stored else nullcontext():
        state = optimizer.state_dict()
    if is_optimizer_state(state):
        return OptimizerNode(name, state, optimizer, parser)
    access = Accessor(optimizer.state_dict, optimizer.load_state_dict)
    return StatefulNode(optimizer, access, parser.parse(state, name, CLOSED.opened()))


FRAMEWORK = Torch()
