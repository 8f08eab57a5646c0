"""Classes by name. A stored name can only pick a class that the program has loaded: nothing is imported for it."""

from __future__ import annotations

import sys
from typing import Any


def class_name(obj: Any) -> str:
    return f"{type(obj).__module__}:{type(obj).__qualname__}"


def loaded_class(name: object) -> Any:
    """None if there is none. It reads namespaces directly, since `getattr` could run a lazy module's code."""
    module, _, path = name.partition(":") if isinstance(name, str) else ("", "", "")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) else None
