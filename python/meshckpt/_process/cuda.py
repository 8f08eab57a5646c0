"""What this build and this process have of CUDA."""

from __future__ import annotations

from .. import _core


def cuda_version() -> str | None:
    """The CUDA version that the package was compiled against. None if it was built without, and refuses CUDA arrays."""
    return _core.cuda_version() or None


def nccl_version() -> str | None:
    """The NCCL version that the package was compiled against, or None."""
    return _core.nccl_version() or None


def device_count() -> int:
    """How many GPUs meshckpt sees in this process: 0 without CUDA, a driver or a GPU."""
    return _core.device_count()
