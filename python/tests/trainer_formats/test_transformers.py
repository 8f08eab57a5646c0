import random

import numpy as np
import torch
from tiny_job import STEPS, observed, recorded, sharded
from transformers import get_linear_schedule_with_warmup
from write_transformers import new_llama

import meshckpt
from checks import fails
from torch_checks import assert_same_tree

LAST = f"transformers/run/checkpoint-{STEPS}"


def test_the_model_the_optimizer_and_the_scheduler_restore(written, source):
    model = sharded(new_llama(seed=5))
    decayed, others = ([it for it in model.parameters() if it.ndim == ndim] for ndim in (2, 1))
    optimizer = torch.optim.AdamW([{"params": decayed}, {"params": others}], lr=1.0)
    scheduler = get_linear_schedule_with_warmup(optimizer, 0, STEPS)
    meshckpt.restore(source(written / LAST), model)
    meshckpt.restore(source(written / LAST / "optimizer.pt"), optimizer)
    meshckpt.restore(source(written / LAST / "scheduler.pt"), scheduler)
    assert_same_tree(observed(model, optimizer, scheduler), recorded(written / "transformers/expected.pt"))


def test_the_generators_restore(written, source):
    cpu = torch.Generator().manual_seed(9).get_state()
    own = {"python": random.getstate(), "numpy": np.random.get_state(), "cpu": cpu}
    meshckpt.restore(source(written / LAST / "rng_state_1.pth"), own)
    assert_same_tree(own, recorded(written / LAST / "rng_state_1.pth"))


def test_the_pickled_arguments_are_refused_by_name(written):
    with fails("unsupported", "transformers.training_args", "TrainingArguments"):
        meshckpt.open(written / LAST / "training_args.bin")
