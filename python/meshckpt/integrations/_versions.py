from __future__ import annotations

import re

from .._errors import Error


def require_version(framework: str, found: str, oldest: tuple[int, ...], below: tuple[int, ...]) -> None:
    """Raises unless `oldest <= found < below`. Integrations call it on import, before a job has trained at all."""
    if not oldest <= tuple(int(number) for number in re.findall(r"\d+", found)) < below:
        first, end = (".".join(map(str, version)) for version in (oldest, below))
        cause = f"this is version {found}, and meshckpt serves {framework}>={first},<{end}"
        raise Error("unsupported", cause, action=f"work inside {framework}")
