"""Which strategies the integration serves."""

from __future__ import annotations

from types import ModuleType
from typing import Any

from ..._errors import Error


def require_served(strategy: Any, strategies: ModuleType) -> None:
    """`strategies` is the Trainer's module of that name or Fabric's, whose classes have the same names."""
    kind = type(strategy)
    served = strategies.DDPStrategy | strategies.ModelParallelStrategy | strategies.SingleDeviceStrategy
    usual_saves = strategies.Strategy.save_checkpoint, strategies.ModelParallelStrategy.save_checkpoint
    if not isinstance(strategy, served) or kind.save_checkpoint not in usual_saves:
        cause = "meshckpt serves a single device, DDPStrategy and ModelParallelStrategy"
        raise Error("unsupported", cause, action=f"work under {kind.__name__}")
