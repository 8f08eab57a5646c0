from __future__ import annotations

import io
from typing import Any

import numpy as np

from .contents import Files, damaged


class FilePart(io.RawIOBase):
    """A range of a file, as a file."""

    def __init__(self, files: Files, file: int, offset: int, size: int) -> None:
        self.files, self.file, self.offset, self.size = files, file, offset, size
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = max(0, min(len(buffer), self.size - self._position))
        if count:
            self.files.read(self.file, self.offset + self._position, np.frombuffer(buffer, np.uint8, count))
        self._position += count
        return count

    def require(self, position: int, count: int) -> None:
        if not 0 <= position <= position + count <= self.size:
            raise damaged(f"it is cut short: it has {self.size} bytes, and needs {position + count}")
