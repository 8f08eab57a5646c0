"""At which steps a `Checkpointer` saves, and which it keeps.

All ranks must give the same policy, and they always reach one decision.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from . import _core
from ._core import SavePolicy as SavePolicy
from ._errors import Error

Better = Literal["lower", "higher"]

keep_all: int = _core.keep_all
"""As `keep_last_n`, keeps every step."""


@dataclass(frozen=True)
class KeepBest:
    """Keeps the `n` steps with the best value of a metric."""

    n: int
    metric: str
    better: Better = "lower"


def is_higher(better: Better) -> bool:
    if better not in ("lower", "higher"):
        raise Error("invalid_argument", f'better is "lower" or "higher", not {better!r}')
    return better == "higher"


def every_n_steps(n: int, min_step: int = 1) -> SavePolicy:
    """Multiples of `n`, from `min_step` on."""
    return SavePolicy.every_n_steps(n, min_step)


def every_n_steps_and_last(n: int, last_step: int, min_step: int = 1) -> SavePolicy:
    """`every_n_steps`, and `last_step` too."""
    return SavePolicy.every_n_steps_and_last(n, last_step, min_step)


def at_steps(steps: Iterable[int]) -> SavePolicy:
    """The listed steps. With none, only forced saves and preemption save."""
    return SavePolicy.at_steps(list(steps))


def every_n_seconds(seconds: float) -> SavePolicy:
    """Once `seconds` have passed since the last save or restore, or since the `Checkpointer` was made."""
    return SavePolicy.every_n_seconds(seconds)


def best_metric(metric: str, better: Better) -> SavePolicy:
    """When the metric is strictly better than at every step saved so far, also before a restart."""
    return SavePolicy.best_metric(metric, is_higher(better))


def save_when(wanted: Callable[[int, dict[str, float]], object]) -> SavePolicy:
    """When `wanted(step, metrics)` is true on any rank. What it raises fails the call on all ranks."""
    return SavePolicy.save_when(wanted)


def any_of(policies: Iterable[SavePolicy]) -> SavePolicy:
    """When any of `policies` says so."""
    return SavePolicy.any_of(list(policies))
