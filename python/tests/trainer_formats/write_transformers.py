"""The Hugging Face Trainer's checkpoint-N."""

import torch
from tiny_job import STEPS, observed, record, run_writer
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments


def new_llama(seed):
    torch.manual_seed(seed)
    sizes = {"vocab_size": 19, "hidden_size": 8, "intermediate_size": 10, "num_hidden_layers": 1}
    return LlamaForCausalLM(LlamaConfig(num_attention_heads=2, **sizes))


def write(folder):
    model = new_llama(seed=0)
    data = [{"input_ids": it, "labels": it} for it in torch.randint(19, (32, 6))]
    schedule = {"max_steps": STEPS, "save_steps": STEPS, "per_device_train_batch_size": 2, "weight_decay": 0.1}
    arguments = TrainingArguments(folder / "run", use_cpu=True, report_to="none", disable_tqdm=True, **schedule)
    trainer = Trainer(model, arguments, train_dataset=data)
    trainer.train()
    record(observed(model, trainer.optimizer, trainer.lr_scheduler), folder / "expected.pt")


if __name__ == "__main__":
    run_writer(write)
