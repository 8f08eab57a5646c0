"""The library's messages, as records of the logger `meshckpt`."""

from __future__ import annotations

import logging
import sys
from collections.abc import Mapping

from ._reports import Setting
from ._wording import in_pythons_words

_LEVELS = {"info": logging.INFO, "warning": logging.WARNING, "error": logging.ERROR}
_logger = logging.getLogger("meshckpt")


def follow_environment(level: Setting) -> None:
    """A level that the program has given the logger wins."""
    if "MESHCKPT_LOG" in level.reason and _logger.level == logging.NOTSET:
        _logger.setLevel(_LEVELS[level.value])


def emit(level_name: str, message: str, fields: Mapping[str, object]) -> None:
    level = _LEVELS[level_name]
    if not _logger.isEnabledFor(level):
        return
    record = _logger.makeRecord(_logger.name, level, __file__, 0, "meshckpt: %s", (in_pythons_words(message),), None)
    # As `extra`, they would be an error where a trainer's record factory has set `step` already.
    vars(record).update(fields)
    if level == logging.INFO and not _logger.hasHandlers():
        # What `logging` falls back on shows only warnings.
        print(record.getMessage(), file=sys.stderr, flush=True)
    else:
        _logger.handle(record)
