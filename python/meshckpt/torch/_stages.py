from __future__ import annotations

from collections.abc import Iterable
from typing import Any


class Stages:
    """Several models, or several optimizers, that stand in a state as one: the pipeline stages of one rank, say.

    Their keys are merged, where a list would put each under its position, so the stages may be dealt out anew.
    """

    def __init__(self, parts: Iterable[Any]) -> None:
        self.parts = list(parts)
