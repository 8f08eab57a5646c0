"""A folder of PyTorch Distributed Checkpoint (DCP): a pickled `.metadata`, and files of chunks."""

from __future__ import annotations

from pathlib import Path

from .contents import Contents, Files
from .megatron import RangeReader
from .trainers import dcp_contents

Tensors = RangeReader


def contents(path: Path, files: Files) -> Contents:
    return dcp_contents(path, files)
