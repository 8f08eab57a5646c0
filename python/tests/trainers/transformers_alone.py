"""transformers_alone.py FOLDER: without a launcher or torch.distributed, a model that is not transformers' resumes."""

import sys
from pathlib import Path

import torch
from safetensors.torch import load_file
from transformers import TrainingArguments

from meshckpt.integrations.transformers import Trainer


class Line(torch.nn.Linear):
    def forward(self, x, labels):
        return {"loss": (super().forward(x) - labels).square().mean()}


def exported(folder, seed, resume):
    torch.manual_seed(seed)
    data = [{"x": torch.tensor([it / 9]), "labels": torch.tensor([it / 3])} for it in range(20)]
    arguments = TrainingArguments(folder, use_cpu=True, report_to="none", max_steps=6, save_steps=4, learning_rate=0.1)
    trainer = Trainer(Line(1, 1), arguments, train_dataset=data)
    trainer.train(resume)
    assert trainer.checkpointer.last_report().step == 6
    trainer.save_model()
    return {name: it.tolist() for name, it in load_file(folder / "model.safetensors").items()}


if __name__ == "__main__":
    root = Path(sys.argv[1])
    whole = exported(root / "whole", 0, True)
    assert exported(root / "resumed", 1, root / "whole/_checkpoints/step_00000004") == whole
    assert exported(root / "anew", 1, None) != whole
