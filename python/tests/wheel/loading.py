"""Which libraries a process has loaded, and where the wheel keeps its own."""

import re
from pathlib import Path

import meshckpt

PACKAGE = Path(meshckpt.__file__).parent.resolve()
BUNDLED = PACKAGE.with_name("meshckpt.libs")


def loaded_libraries():
    paths = {Path(line.split(maxsplit=5)[-1]) for line in Path("/proc/self/maps").read_text().splitlines()}
    return {path for path in paths if ".so" in path.name}


def is_ours(path):
    return path.is_relative_to(PACKAGE) or path.is_relative_to(BUNDLED)


def short_name(library):
    """Without the version, and without the hash that auditwheel adds."""
    return re.sub(r"(-[0-9a-f]{8})?\..*", "", library.name, count=1)
