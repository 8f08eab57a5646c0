"""`ZeroRedundancyOptimizer`: the slots are in an inner optimizer, and the settings that count are the outer one's."""

from __future__ import annotations

import gc
import sys
import weakref
from typing import Any

import torch

from .._errors import Error
from .._objects.optimizer_layout import settings_of
from .._state.nodes import Outcome
from .._state.parser import Parser
from ._dtensor import memory_of
from ._optimizer import OptimizerNode
from ._parameters import Parameter

_outer: weakref.WeakKeyDictionary[Any, weakref.ref[Any] | None] = weakref.WeakKeyDictionary()
"""For each optimizer that has been in a state, the ZeroRedundancyOptimizer around it, if any."""


def zero_of(optimizer: torch.optim.Optimizer, parser: Parser) -> Any:
    """The ZeroRedundancyOptimizer that it is, or whose `optim` it is. That has no link to it, hence the search."""
    of = getattr(sys.modules.get("torch.distributed.optim"), "ZeroRedundancyOptimizer", None)
    if of is None or not torch.distributed.is_initialized():
        return None
    if isinstance(optimizer, of):
        return optimizer
    if optimizer not in _outer:
        _outer[optimizer] = next(
            (weakref.ref(it) for it in _instances(of, parser) if vars(it).get("optim") is optimizer), None
        )
    return (outer := _outer[optimizer]) and outer()


def _instances(of: type, parser: Parser) -> list[Any]:
    """It goes through all objects of the process, so it is done at most once for a state."""
    if of not in parser.known:
        parser.known[of] = [it for it in gc.get_referrers(of, *of.__subclasses__()) if issubclass(type(it), of)]
    return parser.known[of]


class ZeroNode(OptimizerNode):
    """Each rank stores its own share by parameter name, as it would a pipeline stage's, and nothing is consolidated."""

    def __init__(self, name: str, given: Any, zero: Any, parser: Parser) -> None:
        inner = getattr(zero, "optim", None)
        if not isinstance(inner, torch.optim.Optimizer):
            raise Error("unsupported", "with overlap_with_ddp, a ZeroRedundancyOptimizer has no state to give")
        state = inner.state_dict()
        for group, outer in zip(state["param_groups"], zero.param_groups, strict=True):
            group.update(settings_of(outer))
        super().__init__(name, state, inner, parser)
        self._given = given
        self._zero = zero

    def _find_parameters(self) -> tuple[list[Parameter], bool]:
        """Without names, positions in the outer optimizer do, if all ranks share that one."""
        parameters, named = super()._find_parameters()
        if self._zero.world_size != self._parser.ranks:
            return parameters, named
        tensors = [it for group in self._zero.param_groups for it in group["params"]]
        in_state = set(map(memory_of, self._parser.arrays.values()))
        if in_state.issuperset(map(memory_of, tensors)):  # all ranks decide alike, whichever of them each has
            return parameters, named
        positions = {id(it): position for position, it in enumerate(tensors)}
        for parameter in parameters:
            parameter.name = str(positions[id(parameter.tensor)])
        return parameters, True

    def finish(self, outcome: Outcome) -> Any:
        inner = super().finish(outcome)
        if outcome.touched(self.name) or self._empty_groups:
            for group, outer in zip(inner.param_groups, self._zero.param_groups, strict=True):
                outer.update(settings_of(group))
        return self._given
