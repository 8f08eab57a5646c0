"""What trainers put around a DCP folder, and within it."""

from __future__ import annotations

from pathlib import Path

from .contents import Contents, Files
from .dcp_metadata import dcp_tree


def dcp_contents(folder: Path, files: Files) -> Contents:
    return Contents(dcp_tree(folder, files), is_flattened=True)
