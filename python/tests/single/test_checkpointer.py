import gc
import signal
import weakref
from datetime import datetime

import numpy as np
import pytest

import meshckpt
from checks import Cursor, assert_same, fails, flip_byte_of, pattern
from meshckpt import Checkpointer, keep_all


def test_restore_returns_the_step_and_the_tree(tmp_path):
    with Checkpointer(tmp_path) as checkpointer:
        state = {"w": pattern(3), "seen": 1}
        assert checkpointer.restore(state) == (None, state)
        checkpointer.save(5, state)
        state["w"] += 1  # the save has its own copy by now
        step, tree = checkpointer.restore(lambda: {"w": np.zeros(3, "f4"), "seen": 0})
        assert step == 5
        assert_same(tree, {"w": pattern(3), "seen": 1})
        assert (checkpointer.last_report().step, checkpointer.last_restore_report().bytes) == (5, 12)
        assert checkpointer.path(5) == tmp_path / "step_00000005"


def test_the_state_is_looked_at_only_when_it_is_saved(tmp_path):
    asked = []

    class Watched(Cursor):
        def get_state(self):
            asked.append(step)

    with Checkpointer(tmp_path, save_policy=meshckpt.every_n_steps(3)) as checkpointer:
        for step in range(1, 8):
            assert checkpointer.save(step, lambda: {"it": Watched([])}, force=step == 7) == (step in (3, 6, 7))
    assert asked == [3, 6, 7]


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"save_policy": meshckpt.every_n_steps_and_last(4, 9)}, [4, 8, 9]),
        ({"save_policy": meshckpt.any_of([meshckpt.at_steps([2]), meshckpt.every_n_seconds(1e6)])}, [2]),
        ({"save_policy": meshckpt.best_metric("loss", "lower")}, [0, 1, 5]),
        ({"save_policy": meshckpt.save_when(lambda step, metrics: metrics["loss"] == 7)}, [4, 8]),
        ({"keep_last_n": 3, "keep_every_n_steps": 2}, [0, 2, 4, 6, 7, 8, 9]),
        ({"keep_last_n": 1, "keep_best": meshckpt.KeepBest(2, "loss"), "background": False}, [1, 5, 9]),
    ],
)
def test_policies_and_retention(tmp_path, options, left):
    with Checkpointer(tmp_path, **{"keep_last_n": keep_all, **options}) as checkpointer:
        for step, loss in enumerate([5, 2, 4, 3, 7, 1, 10, 9, 7, 4]):
            checkpointer.save(step, {"step": step}, metrics={"loss": np.float32(loss)})
        checkpointer.wait()
        assert checkpointer.steps() == left


def test_a_damaged_step_falls_back_and_the_state_is_taken_afresh(tmp_path, caplog):
    with Checkpointer(tmp_path, keep_last_n=3) as checkpointer:
        for step in (1, 2, 3):
            checkpointer.save(step, {"w": pattern(64) + 100 * step, "step": step})
        checkpointer.wait()
        flip_byte_of(checkpointer.path(2), (pattern(64) + 200).tobytes())
        (checkpointer.path(3) / "state.h5").write_bytes(b"")
        step, tree = checkpointer.restore(lambda: {"w": np.zeros(64, "f4"), "step": 0})
    assert_same((step, tree), (1, {"w": pattern(64) + 100, "step": 1}))
    assert "step_00000002" in caplog.text


def test_an_evaluator_follows_a_run_that_can_be_rolled_back(tmp_path):
    with Checkpointer(tmp_path, background=False) as trainer, Checkpointer(tmp_path, read_only=True) as evaluator:
        assert evaluator.wait_for_step(timeout=0) is None
        for step in (1, 2):
            trainer.save(step, {"step": step}, metrics={"score": -step})
            assert evaluator.restore_next({"step": 0}) == (step, {"step": step})
        assert evaluator.restore_next({"step": 0}, timeout=0.01) == (None, {"step": 0})
        assert (evaluator.wait_for_step(1), trainer.best_step("score", "higher")) == (2, 1)
        trainer.roll_back(1)
        assert trainer.latest_step() == 1


def test_borrowed_arrays_are_held_until_staged_and_no_longer(tmp_path):
    with Checkpointer(tmp_path, borrow=True) as checkpointer:
        array = np.full(2**23, 7, "f4")
        alive = weakref.ref(array)
        checkpointer.save(1, {"w": array})
        del array
        gc.collect()
        np.zeros(2**23, "f4").fill(1)  # would land in its memory, had that been freed
        checkpointer.wait_until_staged()
        assert alive() is None
    assert (meshckpt.open(checkpointer.path(1))["w"][:] == 7).all()


def test_a_failed_save_can_be_tried_again(tmp_path):
    with Checkpointer(tmp_path) as checkpointer:
        with fails("callback", "KeyError") as caught:
            checkpointer.save(1, lambda: {}["model"])
        assert isinstance(caught.value.__cause__, KeyError)
        assert checkpointer.save(1, {"step": 1})


def test_a_lone_rank_finishes_its_save_on_an_exception_or_when_dropped(tmp_path):
    def train():
        with Checkpointer(tmp_path) as checkpointer:
            checkpointer.save(1, {"w": pattern(2**20)})
            raise FloatingPointError

    with pytest.raises(FloatingPointError):
        train()
    Checkpointer(tmp_path).save(2, {"w": pattern(2**20)})
    assert sorted(it.name for it in tmp_path.glob("step_*")) == ["step_00000001", "step_00000002"]


@pytest.mark.parametrize("how", ["call", "signal", "time"])
def test_preemption_saves_whatever_the_policy_says(tmp_path, how):
    options = {"handle_signals": how == "signal", "preempt_at": datetime.now() if how == "time" else float("inf")}
    with Checkpointer(tmp_path, save_policy=meshckpt.at_steps([]), agreement_lag=0, **options) as checkpointer:
        if how == "call":
            checkpointer.request_preemption()
        elif how == "signal":
            signal.raise_signal(signal.SIGUSR1)
        assert checkpointer.save(1, {"step": 1})
        assert checkpointer.preempted()


def test_ctrl_c_stops_a_save_and_publishes_nothing(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        meshckpt.save(tmp_path / "c", {"w": pattern(2**20)}, progress=lambda *_: signal.raise_signal(signal.SIGINT))
    assert list(tmp_path.iterdir()) == []
    assert meshckpt.save(tmp_path / "c", {"w": pattern(4)}).bytes == 16
