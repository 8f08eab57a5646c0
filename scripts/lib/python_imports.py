"""Fails if the modules of a package import each other in a circle: python_imports.py PACKAGE_FOLDER

Every import statement counts, also one inside a function, under TYPE_CHECKING or in a stub.
"""

import argparse
import ast
import graphlib
import sys
from collections.abc import Iterator
from importlib.util import resolve_name
from pathlib import Path


def imported_names(file: Path, package: str) -> Iterator[str]:
    """Absolute and dotted. The last part may be a module, or something that a module defines."""
    for node in ast.walk(ast.parse(file.read_bytes(), file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def import_graph(folder: Path) -> dict[str, list[str]]:
    files = sorted([*folder.rglob("*.py"), *folder.rglob("*.pyi")])
    paths = {file: ".".join(file.relative_to(folder.parent).with_suffix("").parts) for file in files}
    graph: dict[str, list[str]] = {path.removesuffix(".__init__"): [] for path in paths.values()}
    for file, path in paths.items():
        for name in imported_names(file, path.rpartition(".")[0]):
            loaded = [module for module in sorted(graph) if f"{name}.".startswith(f"{module}.")]
            # The packages around a module run before it, but those around the importer have started already.
            around = [package for package in loaded[:-1] if not path.startswith(f"{package}.")]
            graph[path.removesuffix(".__init__")] += around + loaded[-1:]
    return graph


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("package", type=Path)
    folder = parser.parse_args().package.resolve()
    if not (folder / "__init__.py").is_file():
        parser.error(f"{folder} is not a package")
    try:
        graphlib.TopologicalSorter(import_graph(folder)).prepare()
    except graphlib.CycleError as error:
        sys.exit("these modules import each other in a circle:\n  " + "\n  imports ".join(reversed(error.args[1])))


if __name__ == "__main__":
    main()
