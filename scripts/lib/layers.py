"""Checks that each file of src/ includes only its own layer and those below it in src/layers.txt."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

FIRST_LAYER_WITH_IO = "group"
IO_HEADERS = {"mpi.h", "hdf5.h", "fcntl.h", "fstream", "meshckpt/mesh.hpp"}


def problems_in(src: Path) -> Iterator[str]:
    layers = re.findall(r"^[a-z].*", (src / "layers.txt").read_text(), re.MULTILINE)
    height = {src / layer: position for position, layer in enumerate(layers)}
    for file in sorted(src.rglob("*.[ch]pp")):
        if file.parent not in height:
            yield f"{file}: its folder is not in layers.txt"
            continue
        for name in re.findall(r'^#include [<"](.*)[>"]', file.read_text(), re.MULTILINE):
            found = [path.resolve() for path in (file.parent / name, src / name) if path.is_file()]
            if any(height.get(path.parent, -1) > height[file.parent] for path in found):
                yield f"{file}: includes {name}, which is in a later layer"
            if name in IO_HEADERS and height[file.parent] < height[src / FIRST_LAYER_WITH_IO]:
                yield f"{file}: includes {name}, but the layers below {FIRST_LAYER_WITH_IO} have no MPI and no I/O"


if __name__ == "__main__":
    sys.exit("\n".join(problems_in(Path(sys.argv[1]).resolve())) or None)
