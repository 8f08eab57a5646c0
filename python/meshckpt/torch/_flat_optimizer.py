from __future__ import annotations

from typing import Any

from .._objects.containers import child_name
from .._objects.flat_optimizer import SLOTS, flattened, is_flat_optimizer, nested
from .._state.nodes import Outcome
from .._state.parser import Parser
from ._optimizer import OptimizerNode


def is_flat_but_stored_nested(obj: Any, name: str, parser: Parser) -> bool:
    stored = parser.stored
    return bool(stored and is_flat_optimizer(obj) and stored.values.any_under(child_name(name, "param_groups")))


class FlatOptimizerNode(OptimizerNode):
    """For a restore: a flattened state dict, which takes what is stored for an ordinary optimizer."""

    def __init__(self, name: str, flat: dict[str, Any], parser: Parser) -> None:
        super().__init__(name, nested(flat), None, parser)
        self._flat = flat

    def finish(self, outcome: Outcome) -> Any:
        if not outcome.touched(self.name):
            return self._flat
        settings = {key: it for key, it in self._flat.items() if not key.startswith(SLOTS)}
        restored = settings | flattened(super().finish(outcome))
        if not outcome.in_place:
            return restored
        self._flat.clear()
        self._flat.update(restored)
        return self._flat
