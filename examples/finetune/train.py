"""Fine-tunes a Hugging Face language model with FSDP2. Start it again, on any number of ranks, and it resumes.

    torchrun --master-addr 127.0.0.1 --nproc-per-node 2 train.py MODEL_FOLDER OUTPUT_FOLDER

The finished model is OUTPUT_FOLDER/model.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
from accelerate import DistributedType, FullyShardedDataParallelPlugin, PartialState
from torch.distributed.fsdp import FSDPModule
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainingArguments, default_data_collator

from meshckpt.integrations.transformers import Trainer  # in place of transformers.Trainer

BATCH_SIZE = 6  # over all ranks, so 1, 2, 3 or 6 of them take the same steps
STEPS = 6
TOKENS = 12


def examples(tokenizer: Any) -> list[dict[str, Any]]:
    """Sentences about sums, joined and cut into pieces of one length."""
    text = " ".join(f"The sum of {a} and {b} is {a + b}." for a in range(10) for b in range(8))
    tokens = torch.tensor(tokenizer(text)["input_ids"][: STEPS * BATCH_SIZE * TOKENS])
    return [{"input_ids": it, "labels": it} for it in tokens.view(-1, TOKENS)]


def allow_fsdp_on_cpus(trainer: Trainer) -> None:
    """accelerate ignores `fsdp=True` without a GPU, although FSDP2 runs on gloo."""
    PartialState().distributed_type = trainer.accelerator.state.distributed_type = DistributedType.FSDP
    trainer.accelerator.state.fsdp_plugin = FullyShardedDataParallelPlugin(**trainer.args.fsdp_plugin_args)
    trainer.is_fsdp_enabled = True


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a folder, or a name on the hub, such as distilbert/distilgpt2")
    parser.add_argument("output", type=Path)
    options = parser.parse_args()
    ranks = int(os.environ.get("WORLD_SIZE", "0"))
    if ranks == 0 or BATCH_SIZE % ranks:
        parser.error(f"start it with torchrun, on a number of ranks that divides {BATCH_SIZE}")

    tokenizer = AutoTokenizer.from_pretrained(options.model)
    model = AutoModelForCausalLM.from_pretrained(options.model)
    for module in model.modules():
        if isinstance(module, torch.nn.Dropout):
            module.p = 0.0  # its masks depend on the number of ranks, and check.py compares across them
    arguments = TrainingArguments(
        options.output,
        fsdp=True,
        use_cpu=not torch.cuda.is_available(),
        per_device_train_batch_size=BATCH_SIZE // ranks,
        max_steps=STEPS,
        save_steps=3,
        save_total_limit=2,
        logging_steps=1,
        disable_tqdm=True,
        report_to="none",
    )
    trainer = Trainer(model, arguments, default_data_collator, examples(tokenizer), processing_class=tokenizer)
    if arguments.use_cpu:
        allow_fsdp_on_cpus(trainer)
    trainer.train(resume_from_checkpoint=True)
    assert isinstance(trainer.model, FSDPModule), "accelerate has not sharded the model"
    trainer.save_model(options.output / "model")
    trainer.save_state()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
