from __future__ import annotations

from typing import Any

import torch
import torch.distributed as dist

from .. import _core
from .._errors import Error
from .._frameworks import Branch, Framework, HostArray
from .._objects.containers import Accessor, branch_of
from .._state.nodes import ArrayNode, BranchNode, Node, StatefulNode
from .._state.parser import NodeMaker, Parser
from . import _local
from ._dtensor import is_dtensor, sharded_tensor
from ._optimizer import OptimizerNode, is_optimizer_state
from ._parameters import without_wrappers
from ._stages import Stages


class Torch(Framework, NodeMaker):
    def node(self, obj: Any, name: str, parser: Parser) -> Node | None:
        if is_dtensor(obj):
            return ArrayNode(parser.leaf_name(name), obj, lambda _: sharded_tensor(obj))
        if isinstance(obj, torch.nn.Module):
            return _module_node(obj, name, parser)
        if isinstance(obj, torch.optim.Optimizer):
            return _optimizer_node(obj, name, parser)
        if isinstance(obj, Stages):
            branch = Branch(range(len(obj.parts)), obj.parts, lambda children, in_place: obj)
            return BranchNode(name, branch, [parser.parse(part, name) for part in obj.parts])
        return OptimizerNode(name, obj, None) if is_optimizer_state(obj) else None

    def borrow(self, array: Any, dtype: str | None) -> _core.Borrowed | None:
        return _local.borrow(_not_distributed(array), dtype) if isinstance(array, torch.Tensor) else None

    def to_host(self, array: Any) -> HostArray | None:
        return _local.to_host(_not_distributed(array)) if isinstance(array, torch.Tensor) else None

    def from_host(self, stored: HostArray, like: Any, in_place: bool) -> Any:
        return _local.from_host(stored, like, in_place)

    def process_count(self) -> tuple[str, int, str] | None:
        if not dist.is_available() or not dist.is_initialized():
            return None
        remedy = "start it with mpirun or srun in place of torchrun, and call meshckpt.torch.init_process_group()"
        return "torch.distributed", dist.get_world_size(), remedy


def _not_distributed(tensor: torch.Tensor) -> torch.Tensor:
    if is_dtensor(tensor):
        raise Error("invalid_argument", "a DTensor is stored by its own placements: put it directly in the state")
    return tensor


def _module_node(module: torch.nn.Module, name: str, parser: Parser) -> Node:
    """Names leave out DistributedDataParallel and torch.compile, so that a model restores with or without them."""
    inner = module
    while isinstance(inner, torch.nn.parallel.DistributedDataParallel) or hasattr(inner, "_orig_mod"):
        inner = inner._orig_mod if hasattr(inner, "_orig_mod") else inner.module
    branch = branch_of(inner.state_dict())
    if branch is None:
        raise Error("invalid_argument", "the module's state_dict is not a dict")
    return StatefulNode(
        module, Accessor(inner.state_dict, inner.load_state_dict), parser.parse_branch(branch, name, without_wrappers)
    )


def _optimizer_node(optimizer: torch.optim.Optimizer, name: str, parser: Parser) -> Node:
    state = optimizer.state_dict()
    if is_optimizer_state(state):
        return OptimizerNode(name, state, optimizer)
    return StatefulNode(optimizer, Accessor(optimizer.state_dict, optimizer.load_state_dict), parser.parse(state, name))


FRAMEWORK = Torch()
