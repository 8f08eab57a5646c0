"""The `meshckpt` command. It runs in this process, and so reads the formats that are written in Python."""

import os
import signal
import sys

from . import _core
from ._ranks.engines import HAS_MPI


def main() -> None:
    # The command expects these as a C++ program has them.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Not `sys.exit`: the command has ended MPI, if it started it, and nothing of the package's is left to end.
    os._exit(_core.run_command([b"meshckpt", *map(os.fsencode, sys.argv[1:])], HAS_MPI))


if __name__ == "__main__":
    main()
