"""A tiny Llama in the Hugging Face Trainer, for transformers_job.py."""

import os

import torch
import transformers
from accelerate import DistributedType, FullyShardedDataParallelPlugin, PartialState
from peft import LoraConfig, PeftModel, get_peft_model

from meshckpt.integrations.transformers import Trainer

BATCH_SIZE = 12
STEPS_PER_EPOCH = 4
STEPS = 10
RANKS = int(os.environ.get("WORLD_SIZE") or os.environ["OMPI_COMM_WORLD_SIZE"])
RANK = int(os.environ.get("RANK") or os.environ["OMPI_COMM_WORLD_RANK"])

TOKENS = torch.randint(19, (BATCH_SIZE * STEPS_PER_EPOCH, 6), generator=torch.Generator().manual_seed(1))
DATA = [{"input_ids": it, "labels": it} for it in TOKENS]


class Stream(torch.utils.data.IterableDataset):
    """The same data, without a length."""

    def __iter__(self):
        return iter(DATA)


class After(transformers.TrainerCallback):
    """Calls `action` at the end of a step, before any save of it."""

    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            self.action()


def llama(seed=0, dropout=0.0):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 19, "hidden_size": 8, "intermediate_size": 10, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(
        num_attention_heads=2, tie_word_embeddings=True, attention_dropout=dropout, initializer_range=0.3, **sizes
    )
    return transformers.LlamaForCausalLM(config)


def with_lora(model):
    return get_peft_model(model, LoraConfig(r=3, target_modules=["q_proj", "v_proj"], modules_to_save=["norm"]))


def trainer_for(folder, model, *, of=Trainer, data=DATA, batch_size=BATCH_SIZE, extra=None, **settings):
    """`settings` are TrainingArguments, and `extra` are more arguments of the trainer."""
    accumulation = settings.get("gradient_accumulation_steps", 1)
    usual = {
        "max_steps": STEPS,
        "save_steps": 3,
        "logging_steps": 1,
        "learning_rate": 0.02,
        "warmup_steps": 2,
        "weight_decay": 0.1,
        "per_device_train_batch_size": batch_size // RANKS // accumulation,
        "per_device_eval_batch_size": BATCH_SIZE // RANKS,
        "ddp_find_unused_parameters": False,
        "label_names": ["labels"],
    }
    kind = transformers.Seq2SeqTrainingArguments if issubclass(of, transformers.Seq2SeqTrainer) else None
    arguments = (kind or transformers.TrainingArguments)(
        folder, use_cpu=True, report_to="none", disable_tqdm=True, **usual | settings
    )
    trainer = of(model, arguments, train_dataset=data, eval_dataset=DATA[:BATCH_SIZE], **extra or {})
    trainer.remove_callback(transformers.PrinterCallback)
    if arguments.fsdp:  # accelerate ignores it without a GPU
        PartialState().distributed_type = trainer.accelerator.state.distributed_type = DistributedType.FSDP
        trainer.accelerator.state.fsdp_plugin = FullyShardedDataParallelPlugin(**arguments.fsdp_plugin_args)
        trainer.is_fsdp_enabled = True
    return trainer


def logged(trainer, name="loss"):
    return [it[name] for it in trainer.state.log_history if name in it]


def logits_of_export(trainer, folder):
    """Through `save_model` and `from_pretrained`."""
    trainer.save_model(folder)
    torch.distributed.barrier()
    if (folder / "adapter_config.json").exists():
        model = PeftModel.from_pretrained(llama(), folder)
    else:
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
    return model(TOKENS[:1]).logits.flatten().tolist()
