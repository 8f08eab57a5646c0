from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from .._mesh import Mesh


def from_rank_0(mesh: Mesh, action: str, work: Callable[[], Any]) -> Any:
    """Collective. What `work` returns there, which must be JSON's data."""
    mine = mesh.together(action, lambda: json.dumps(work()).encode() if mesh.rank == 0 else b"")
    return json.loads(next(iter(mesh._distinct(mine))))
