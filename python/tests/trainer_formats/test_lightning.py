from argparse import Namespace
from pathlib import Path

import pytest
from tiny_job import STEPS, new_model, new_optimizer, new_scheduler, observed, recorded, sharded
from write_lightning import Module

import meshckpt
from torch_checks import assert_same_tree

LAST = f"run/epoch=0-step={STEPS}.ckpt"


def new_job():
    module = Module(seed=5, lr=1.0)
    sharded(module.net)
    [optimizer], [config] = module.configure_optimizers()
    return module, optimizer, config["scheduler"]


def trainer_state(kind, module, optimizer, scheduler):
    """Lightning has another key for the optimizer in a folder than in a file."""
    optimizers = {"optimizer_0": optimizer} if kind == "sharded" else {"optimizer_states": [optimizer]}
    return {"state_dict": module, "lr_schedulers": [scheduler], "global_step": 0, **optimizers}


@pytest.mark.parametrize("kind", ["sharded", "plain"])
def test_a_trainers_checkpoint_restores(written, source, kind):
    job = new_job()
    state = trainer_state(kind, *job) | {"hyper_parameters": {}}
    meshckpt.restore(source(written / "lightning" / kind / LAST), state, validation="contains_state")
    assert_same_tree(observed(*job), recorded(written / "lightning" / kind / "expected.pt"))
    assert state["global_step"] == STEPS
    options = {"head": Namespace(depth=3)}
    assert state["hyper_parameters"] == {"seed": 0, "lr": 0.01, "data": Path("data/train"), "options": options}


@pytest.mark.parametrize("kind", ["sharded", "plain"])
def test_a_run_gives_its_newest_step(written, source, path, kind):
    job = new_job()
    with meshckpt.Checkpointer(path / "new", start_from=source(written / "lightning" / kind / "run")) as checkpointer:
        assert checkpointer.restore(trainer_state(kind, *job), validation="contains_state")[0] == STEPS
    assert_same_tree(observed(*job), recorded(written / "lightning" / kind / "expected.pt"))


def test_fabrics_checkpoint_restores_exactly(written, source):
    model = sharded(new_model(seed=5))
    optimizer = new_optimizer(model, lr=1.0)
    state = {"model": model, "optimizer": optimizer, "scheduler": new_scheduler(optimizer), "step": 0}
    meshckpt.restore(source(written / "lightning/fabric/checkpoint"), state)
    assert state.pop("step") == STEPS
    assert_same_tree(observed(*state.values()), recorded(written / "lightning/fabric/expected.pt"))
