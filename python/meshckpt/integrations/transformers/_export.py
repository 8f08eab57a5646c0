"""The folder that `from_pretrained` loads."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import safetensors.torch
from transformers import PreTrainedModel
from transformers.utils import SAFE_WEIGHTS_NAME


def write_model(trainer: Any, folder: Path, weights: dict[str, Any] | None) -> None:
    """Local. As the Trainer would, but with its arguments as JSON and not as a pickle."""
    folder.mkdir(parents=True, exist_ok=True)
    model = trainer.accelerator.unwrap_model(trainer.model, keep_torch_compile=False)
    if isinstance(model, PreTrainedModel) or hasattr(model, "peft_config"):
        model.save_pretrained(folder, state_dict=weights and _tied_again(weights, model))
    else:
        weights = model.state_dict() if weights is None else weights
        safetensors.torch.save_file(weights, folder / SAFE_WEIGHTS_NAME, metadata={"format": "pt"})
    for processor in (trainer.processing_class, getattr(trainer.data_collator, "tokenizer", None)):
        if processor is not None:
            processor.save_pretrained(folder)
            break
    (folder / "training_args.json").write_text(trainer.args.to_json_string())


def _tied_again(weights: dict[str, Any], model: Any) -> dict[str, Any]:
    """Gathering makes two tensors of a tied pair, and `save_pretrained` would write both."""
    first: dict[int, Any] = {}
    parameters = model.named_parameters(remove_duplicate=False)
    return weights | {name: first.setdefault(id(it), weights[name]) for name, it in parameters if name in weights}
