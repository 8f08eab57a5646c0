"""Lightning: a `ModelCheckpoint` for the Trainer, and `FabricCheckpoints` behind `fabric.save` and `fabric.load`."""

import lightning

from .._versions import require_version

require_version("lightning", lightning.__version__, (2, 6), (2, 7))

from ._fabric import FabricCheckpoints  # noqa: E402
from ._model_checkpoint import ModelCheckpoint  # noqa: E402
from ._strategy import load_from_checkpoint  # noqa: E402

__all__ = ["FabricCheckpoints", "ModelCheckpoint", "load_from_checkpoint"]
