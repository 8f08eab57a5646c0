"""`ZeroRedundancyOptimizer`: the slots are in an inner optimizer, and the settings that count are the outer one's."""

from __future__ import annotations

import sys
from typing import Any

import torch

from .._errors import Error
from .._state.nodes import Outcome
from .._state.parser import Parser
from ._optimizer import OptimizerNode, settings_of


def is_zero(obj: object) -> bool:
    return isinstance(obj, getattr(sys.modules.get("torch.distributed.optim"), "ZeroRedundancyOptimizer", ()))


class ZeroNode(OptimizerNode):
    """Each rank stores its own share by parameter name, as it would a pipeline stage's, and nothing is consolidated."""

    def __init__(self, name: str, zero: Any, parser: Parser) -> None:
        inner = getattr(zero, "optim", None)
        if not isinstance(inner, torch.optim.Optimizer):
            raise Error("unsupported", "with overlap_with_ddp, a ZeroRedundancyOptimizer has no state to give")
        state = inner.state_dict()
        for group, outer in zip(state["param_groups"], zero.param_groups, strict=True):
            group.update(settings_of(outer))
        super().__init__(name, state, inner, parser)
        self._zero = zero

    def finish(self, outcome: Outcome) -> Any:
        inner = super().finish(outcome)
        if outcome.touched(self.name) or self._empty_groups:
            for group, outer in zip(inner.param_groups, self._zero.param_groups, strict=True):
                outer.update(settings_of(group))
        return self._zero
