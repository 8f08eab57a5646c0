"""The run folder of one call of `train`: how it is opened, and what the call resumes from."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from transformers.trainer import TRAINER_STATE_NAME
from transformers.trainer_utils import get_last_checkpoint

from ..._checkpointer import Checkpointer
from ..._errors import Error
from ..._mesh import Mesh
from ..._options import CheckpointerOptions
from ..._policies import KeepBest, at_steps, keep_all
from ..._reader import PathLike
from .._rank_0 import from_rank_0

RUN_FOLDER = "_checkpoints"
"""Within `output_dir`. `push_to_hub` uploads all of that but the names that start with an underscore."""


def best_metric_name(args: Any) -> str:
    return "eval_" + args.metric_for_best_model.removeprefix("eval_")


class Run:
    """`resume` is the call's `resume_from_checkpoint`. All of it is collective."""

    def __init__(self, args: Any, mesh: Mesh, resume: bool | PathLike) -> None:
        if mesh.size != args.world_size:
            cause = f"the job has {mesh.size} ranks, and the Trainer knows of {args.world_size}"
            raise Error("invalid_argument", f"{cause}  (without GPUs, set use_cpu=True)", action="train")
        self._args, self._mesh, self._resume = args, mesh, resume
        self._folder = Path(args.output_dir, RUN_FOLDER)
        # Rank 0 looks for all, since their views of the file system may differ.
        self._source, self._by_transformers = from_rank_0(mesh, "look for a checkpoint", self._look)

    def open(self, given: CheckpointerOptions) -> Checkpointer:
        args = self._args
        options: CheckpointerOptions = {"handle_signals": True, **given}
        options["save_policy"] = given.get("save_policy") or at_steps([])  # the Trainer's own saves are forced
        options["keep_last_n"] = args.save_total_limit if (args.save_total_limit or 0) > 0 else keep_all
        if args.metric_for_best_model is not None:
            options["keep_best"] = KeepBest(1, best_metric_name(args), "higher" if args.greater_is_better else "lower")
        options["start_from"] = None if self._by_transformers else self._source or given.get("start_from")
        return Checkpointer(self._folder, mesh=self._mesh, **options)

    def resume_point(self, checkpointer: Checkpointer) -> int | str | None:
        """A step of this run, a folder that transformers wrote, or None for whatever `restore` finds."""
        if not checkpointer._native.has_steps():
            return self._by_transformers or None
        latest = max([*checkpointer.steps(), *checkpointer.local_steps()], default=None)
        if self._resume is True or self._is_source(self._folder):
            return None
        if latest is not None and self._is_source(checkpointer.path(latest)):
            return latest
        holds = "holds damaged steps" if latest is None else f"is already at step {latest}"
        advice = "to go on from there pass resume_from_checkpoint=True, and otherwise choose another output_dir"
        action = f"resume from {self._source}" if self._source else "start a new run"
        raise Error("already_exists", f"{self._folder} {holds}  ({advice})", action=action)

    def _is_source(self, path: Path) -> bool:
        return bool(self._source) and Path(self._source).resolve() == path.resolve()

    def _look(self) -> tuple[str, str]:
        """The path that the call names, and the checkpoint of transformers' own that it stands for. Or empty."""
        if isinstance(self._resume, bool):
            is_there = self._resume and self._folder.parent.is_dir()
            return "", (get_last_checkpoint(self._folder.parent) if is_there else None) or ""
        path = Path(self._resume)
        if (path / RUN_FOLDER).is_dir():
            return str(path / RUN_FOLDER), ""
        return str(path), str(path) if (path / TRAINER_STATE_NAME).is_file() else ""
