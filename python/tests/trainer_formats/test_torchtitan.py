import pickle

from tiny_job import STEPS, batches, new_model, new_optimizer, observed, recorded, sharded, train_step
from write_torchtitan import TrainState, new_containers

import meshckpt
from torch_checks import assert_same_tensors, assert_same_tree


def is_not_loader(name):
    return not name.startswith("dataloader")


def new_state():
    model = sharded(new_model(seed=5))
    optimizers, schedulers = new_containers(model)
    return {"model": model, "optimizer": optimizers, "lr_scheduler": schedulers, "train_state": TrainState()}


def seen(state):
    return observed(state["model"], state["optimizer"].optimizers[0], state["lr_scheduler"])


def test_restores_into_its_own_containers(written, source):
    state = new_state()
    meshckpt.restore(source(written / "torchtitan/checkpoint/step-4"), state, filter=is_not_loader)
    assert_same_tree(seen(state), recorded(written / "torchtitan/expected.pt"))
    assert state["train_state"].step == STEPS


def test_restores_into_a_plain_optimizer(written, source):
    model = sharded(new_model(seed=5))
    optimizer, schedulers = new_optimizer(model, lr=1.0), new_containers(model)[1]
    state = {"model": model, "optimizer": optimizer, "lr_scheduler": schedulers}
    meshckpt.restore(source(written / "torchtitan/checkpoint/step-4"), state, validation="contains_state")
    assert_same_tree(observed(*state.values()), recorded(written / "torchtitan/expected.pt"))


def test_the_pickled_state_of_the_loader_stays_bytes(written, source):
    state = {"dataloader": {"dp_rank_0": b"", "dp_rank_1": b"", "world_size": 0}}
    meshckpt.restore(source(written / "torchtitan/checkpoint/step-4"), state, validation="contains_state")
    assert type(state["dataloader"]["dp_rank_1"]) is bytes
    assert pickle.loads(state["dataloader"]["dp_rank_0"])["_num_yielded"] == STEPS
    assert state["dataloader"]["world_size"] == 2


def test_the_last_step_is_a_bare_model(written, source):
    model = sharded(new_model(seed=5))
    meshckpt.restore(source(written / "torchtitan/final/step-4"), model)
    expected = recorded(written / "torchtitan/expected.pt")["weights"]
    assert_same_tensors(dict(enumerate(model.parameters())), dict(enumerate(expected)))


def test_a_checkpointer_goes_on_from_the_run(written, path):
    state, again = new_state(), new_state()
    with meshckpt.Checkpointer(path, start_from=written / "torchtitan/checkpoint") as checkpointer:
        assert checkpointer.restore(state, filter=is_not_loader)[0] == STEPS
        train_step(state["model"], state["optimizer"], state["lr_scheduler"], batches()[0])
        checkpointer.save(STEPS + 1, state, force=True)
        checkpointer.wait()
        assert checkpointer.restore(again)[0] == STEPS + 1
    assert_same_tree(seen(again), seen(state))
