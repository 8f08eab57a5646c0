"""The engines that this build of the package has."""

from pathlib import Path

from .. import _core

_PACKAGE = Path(_core.__file__).parent

UCX_LIBRARY = _PACKAGE / "libmeshckpt_ucx.so"
HAS_UCX = UCX_LIBRARY.exists()
HAS_MPI = not (_PACKAGE / "self_contained").exists()
"""The MPI in a self-contained wheel is there for HDF5 to load. It is no launcher's, and is never started."""
