"""Lightning's names for checkpoints, as symbolic links to the steps of a run folder. Nothing here is collective.

A name is a path relative to the run folder, and so is a link's target, so that the folders can be moved together.
"""

from __future__ import annotations

import os
import re
import shutil
import uuid
from collections.abc import Iterable
from pathlib import Path

from ..._reader import PathLike

Names = dict[str, int]
"""The step that each name stands for."""

_STEP = re.compile(r"step_(\d{8,})")
_DISCARDED = ".discarded-"


def step_path(run: Path, step: int) -> Path:
    return run / f"step_{step:08d}"


def steps_in(run: Path) -> list[int]:
    """The committed steps, newest first."""
    return sorted((int(it[1]) for path in run.glob("step_*") if (it := _STEP.fullmatch(path.name))), reverse=True)


def target_of(link: Path) -> tuple[Path, int] | None:
    """The run folder and the step that a link leads to, whether or not that step is there."""
    target = link.resolve()
    match = _STEP.fullmatch(target.name)
    return (target.parent, int(match[1])) if match and link.is_symlink() else None


def name_of(run: Path, path: PathLike) -> str:
    return os.path.relpath(Path(path).parent.resolve() / Path(path).name, run)


def names_beside(run: Path, known: Iterable[str]) -> Names:
    """The links to `run` that are now beside it, or beside a `known` name. The user may have deleted or renamed any."""
    folders = {run.parent, *(_path_of(run, it).parent for it in known)}
    targets = {link: target_of(link) for folder in folders for link in folder.glob("*") if link.is_symlink()}
    return {name_of(run, link): target[1] for link, target in targets.items() if target and target[0] == run}


def link(run: Path, name: str, step: int) -> None:
    """A file or link of that name is replaced atomically."""
    path = _path_of(run, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    new = path.with_name(f".{path.name}.new")
    new.unlink(missing_ok=True)
    new.symlink_to(os.path.relpath(step_path(run, step), path.parent))
    if path.is_dir() and not path.is_symlink():
        remove(run, name)
    new.replace(path)
    _sync(path.parent)


def repair(run: Path, names: Names) -> None:
    """Gives back the `names` of a step that is resumed, and drops the links that lead nowhere."""
    present = names_beside(run, names)
    for name, step in list(present.items()):
        if not step_path(run, step).exists():
            remove(run, name)
            del present[name]
    for name, step in names.items():
        is_behind = present[name] < step if name in present else not _path_of(run, name).exists()
        if is_behind and step_path(run, step).exists():
            link(run, name, step)


def remove(run: Path, name: str) -> None:
    """A link, or a file or folder that Lightning wrote under that name before the run came to meshckpt."""
    path = _path_of(run, name)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def set_aside(step: Path) -> Path:
    return step.rename(step.with_name(f"{step.name}.damaged-{uuid.uuid4().hex[:16]}"))


def discard(run: Path, steps: Iterable[int]) -> None:
    """Each is renamed first, so that a crash leaves no half of a step."""
    for step in steps:
        step_path(run, step).rename(run / f"{_DISCARDED}{uuid.uuid4().hex[:16]}")
    for path in run.glob(f"{_DISCARDED}*"):
        shutil.rmtree(path)


def _path_of(run: Path, name: str) -> Path:
    return Path(os.path.normpath(run / name))


def _sync(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
