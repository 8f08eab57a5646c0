"""The Hugging Face Trainer: import `Trainer` from here in place of `transformers`."""

import transformers

from .._versions import require_version

require_version("transformers", transformers.__version__, (5, 27), (6,))

from ._trainer import Trainer  # noqa: E402 (another version might fail in this import, and less clearly)

__all__ = ["Trainer"]
