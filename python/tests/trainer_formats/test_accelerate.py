import random

import numpy as np
import torch
from tiny_job import STEPS, new_model, new_optimizer, new_scheduler, observed, recorded, sharded

import meshckpt
from torch_checks import assert_same_tree

LAST = f"accelerate/run/checkpoint_{STEPS}"


def new_job():
    model = sharded(new_model(seed=5))
    optimizer = new_optimizer(model, lr=1.0)
    return model, optimizer, new_scheduler(optimizer)


def test_its_folders_and_files_restore_as_one_state(written, source):
    job, custom = new_job(), new_job()[2]
    state = dict(zip(("model", "optimizer", "scheduler"), job, strict=True)) | {"custom_checkpoint_0": custom}
    meshckpt.restore(source(written / LAST), state, validation="contains_state")
    assert_same_tree(observed(*job), recorded(written / "accelerate/expected_0.pt"))
    assert custom.state_dict() == job[2].state_dict()


def test_a_second_model_has_numbered_keys(written, source):
    job = new_job()
    state = dict(zip(("model_1", "optimizer_1", "scheduler_1"), job, strict=True))
    meshckpt.restore(source(written / LAST), state, validation="contains_state")
    assert_same_tree(observed(*job), recorded(written / "accelerate/expected_1.pt"))


def test_the_generators_of_each_rank_are_kept(written, source):
    own = {
        "step": 0,
        "random_state": random.getstate(),
        "numpy_random_seed": np.random.get_state(),
        "torch_manual_seed": torch.Generator().manual_seed(9).get_state(),
    }
    meshckpt.restore(source(written / LAST), {"random_states_1": own}, validation="contains_state")
    assert_same_tree(own, recorded(written / LAST / "random_states_1.pkl"))
