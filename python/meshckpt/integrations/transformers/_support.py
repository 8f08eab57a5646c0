"""What the integration cannot serve, and says at once."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

import transformers

from ..._errors import Error

_ACTION = "work inside the Hugging Face Trainer"

_OWN_OPTIONS = {
    "keep_last_n": "set save_total_limit",
    "keep_best": "set metric_for_best_model",
    "borrow": "the Trainer changes the model right after a save",
    "read_only": "the Trainer saves",
}


def require_same_hooks(ours: type) -> None:
    """The Trainer has no public hooks. If a release renamed a private method, our override would never be called."""
    for name, method in vars(ours).items():
        if name.startswith("__") or not name.startswith("_") or not inspect.isfunction(method):
            continue
        theirs = getattr(transformers.Trainer, name, None)
        if theirs is None or not _is_called_alike(method, theirs):
            cause = f"transformers {transformers.__version__} has changed Trainer.{name}  (5.27 is known to work)"
            raise Error("unsupported", cause, action=_ACTION)


def _is_called_alike(ours: Any, theirs: Any) -> bool:
    own, other = (inspect.signature(it).parameters for it in (ours, theirs))
    named = [name for name, it in own.items() if it.kind is it.POSITIONAL_OR_KEYWORD]
    return named == list(other) if len(named) == len(own) else named == list(other)[: len(named)]


def require_supported(trainer: Any, options: Mapping[str, object]) -> None:
    """Local, and alike on all ranks, since it looks only at the configuration."""
    args = trainer.args
    refusals = {
        "DeepSpeed keeps its own checkpoints  (use FSDP2)": trainer.is_deepspeed_enabled,
        'FSDP1 is not supported  (set "version": 2 in fsdp_config)': (
            trainer.is_fsdp_enabled and not trainer.accelerator.is_fsdp2
        ),
        "XLA and SageMaker's model parallelism are not supported": (
            args.parallel_mode.value in ("tpu", "sagemaker_model_parallel")
        ),
        "the Trainer cannot resume a model that was sharded as it was loaded  (use fsdp=True)": (
            trainer.is_distributed_loading_by_transformers
        ),
        "a layerwise optimizer does not give its state": "layerwise" in args.optim,
        "a step saved with save_only_model could not be resumed": args.save_only_model,
        "auto_find_batch_size would lose the position in the data": args.auto_find_batch_size,
        "enable_jit_checkpoint is not needed: meshckpt saves on SIGTERM itself": args.enable_jit_checkpoint,
        'steps are not pushed to the hub  (set hub_strategy="end")': args.push_to_hub and args.hub_strategy != "end",
    }
    refusals |= {f"checkpointer_options cannot have {it}: {why}": it in options for it, why in _OWN_OPTIONS.items()}
    if causes := [cause for cause, applies in refusals.items() if applies]:
        raise unsupported("; ".join(causes))


def unsupported(cause: str) -> Error:
    return Error("unsupported", cause, action=_ACTION)
