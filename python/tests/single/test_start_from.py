import shutil
import time

import pytest
import torch
import torch.distributed.checkpoint as dcp

import meshckpt
from checks import assert_same, fails, flip_byte_of, pattern
from meshckpt import Checkpointer, adapters

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")


def state_at(step, key="w"):
    return {key: pattern(30) + step, "seen": step}


def restored(run, **options):
    """The step, once the state is known to be that step's."""
    step, state = run.restore(state_at(-1), **options)
    assert_same(state, state_at(step))
    return step


@pytest.fixture
def old(tmp_path):
    with Checkpointer(tmp_path / "old") as run:
        for step in (10, 20):
            run.save(step, state_at(step))
    return tmp_path / "old"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new"


def save_with_dcp(folder, *steps):
    for step in steps:
        dcp.save({"w": torch.from_numpy(pattern(30) + step), "seen": step}, checkpoint_id=folder / f"step-{step}")


def test_the_old_run_counts_only_until_the_new_one_has_a_step(old, new):
    for _ in range(2):
        with Checkpointer(new, start_from=old, save_policy=meshckpt.every_n_steps(3)) as run:
            assert (restored(run), run.save(22, state_at(22)), run.steps()) == (20, False, [])
            assert (run.last_restore_report().tier, run.last_restore_report().restored) == ("start_from", ["seen", "w"])
    with Checkpointer(new, start_from=old) as run:
        assert run.save(restored(run) + 1, state_at(21))
        shutil.rmtree(old)
        assert (restored(run), run.last_restore_report().tier) == (21, "shared")
    with Checkpointer(new, start_from=old) as run:
        assert run.save(22, state_at(22))


def test_start_options_are_for_the_start_alone_and_the_calls_own_apply_too(tmp_path, new):
    meshckpt.save(tmp_path / "one", state_at(5, "theirs") | {"more": 1}, step=5)
    with Checkpointer(
        new, start_from=tmp_path / "one", start_options={"adapters": [adapters.rename("theirs", "w")]}
    ) as run:
        with fails("mismatch", "more"):
            run.restore(state_at(-1))
        assert restored(run, validation="contains_state") == 5
        assert run.save(5, state_at(5) | {"theirs": 0})
        assert restored(run, validation="contains_state") == 5


@pytest.mark.parametrize("kind", ["missing", "empty", "unfinished", "the run folder"])
def test_a_source_with_nothing_in_it_is_an_error_and_nothing_is_saved_after_it(tmp_path, new, kind):
    source = new if kind == "the run folder" else tmp_path / "source"
    if kind != "missing":
        (source / ("step-5" if kind == "unfinished" else "")).mkdir(parents=True)
    with Checkpointer(new, start_from=source) as run:
        with fails("not_found", f"cannot start from {source}"):
            run.restore(state_at(-1))
        with fails("invalid_argument", "call restore before the first save"):
            run.save(1, state_at(-1))
        assert (run.steps(), run.last_restore_report()) == ([], None)


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"start_from": ""}, "start_from is empty"),
        ({"start_from": 5}, "it is a path"),
        ({"start_from": "old", "start_options": ["step"]}, "a dict of restore options"),
        ({"start_from": "old", "start_options": {"adapter": []}}, "no option 'adapter'"),
        ({"start_from": "old", "start_options": {"step": -1}}, "negative"),
    ],
)
def test_mistaken_options_are_refused_at_once(new, options, phrase):
    with fails("invalid_argument", phrase):
        Checkpointer(new, **options)
    assert not new.exists()


def test_a_relative_path_stays_where_it_was(old, new, monkeypatch):
    monkeypatch.chdir(old.parent)
    with Checkpointer(new, start_from="old") as run:
        monkeypatch.chdir(new)
        assert restored(run) == 20


def test_a_named_step_is_the_old_runs_until_the_new_one_has_any(old, new):
    with Checkpointer(new, start_from=old, start_options={"step": 10}) as run:
        assert (restored(run), restored(run, step=20)) == (10, 20)
        with fails("not_found", "no step 15", "2 from 10 to 20"):
            restored(run, step=15)
        run.save(21, state_at(21))
        with fails("not_found", "no step 20"):
            restored(run, step=20)
        assert restored(run, step=21) == 21
    with Checkpointer(new / "other", start_from=old / "step_00000010") as run, fails("not_found", "it is step 10"):
        restored(run, step=20)


def test_a_source_without_a_number_is_step_0_unless_it_is_given_one(tmp_path, new, caplog):
    meshckpt.save(tmp_path / "weights", state_at(0))
    with Checkpointer(new, start_from=tmp_path / "weights", start_options={"step": 7}) as run:
        assert (run.restore(state_at(-1))[0], caplog.text) == (7, "")
    with Checkpointer(new, start_from=tmp_path / "weights") as run:
        with fails("not_found", "it has no step number"):
            restored(run, step=7)
        assert restored(run) == 0
    assert "starts at step 0" in caplog.text


@pytest.mark.parametrize("is_set_aside", [False, True])
def test_damaged_steps_do_not_lead_back_to_the_old_run(old, new, is_set_aside):
    with Checkpointer(new, start_from=old) as run:
        run.save(restored(run) + 1, state_at(21))
    flip_byte_of(run.path(21), state_at(21)["w"].tobytes())
    if is_set_aside:
        run.path(21).rename(f"{run.path(21)}.damaged-1")
    with Checkpointer(new, start_from=old) as run:
        with fails("corrupt", "no step is good"):
            restored(run)
        with fails("not_found", "no step 20"):
            restored(run, step=20)


def test_an_evaluator_starts_there_too_but_waits_only_for_the_runs_own_steps(old, new):
    with Checkpointer(new, start_from=old, read_only=True) as evaluator:
        assert evaluator.restore_next(state_at(-1), timeout=0)[0] is None
        assert (restored(evaluator), new.exists()) == (20, False)
        with Checkpointer(new) as run:
            run.save(21, state_at(21))
        assert evaluator.restore_next(state_at(-1), timeout=0)[0] == 21


def test_the_clock_of_the_policy_starts_after_the_restore(old, new):
    with Checkpointer(new, start_from=old, save_policy=meshckpt.every_n_seconds(0.5), agreement_lag=0) as run:
        time.sleep(0.5)
        assert not run.save(restored(run) + 1, state_at(21))


def test_a_run_goes_on_in_the_other_librarys_folder_and_leaves_its_steps_alone(new, caplog):
    save_with_dcp(new, 9, 10)
    caplog.clear()
    (new / "step-11").mkdir()  # unfinished
    theirs = {it: it.is_file() and it.read_bytes() for it in new.rglob("*")}
    for start in (10, 13):
        with Checkpointer(new, start_from=new, keep_last_n=1) as run:
            assert restored(run) == start
            for step in range(start + 1, start + 4):
                run.save(step, state_at(step))
    assert (run.steps(), caplog.text) == ([16], "")
    assert {it: it.is_file() and it.read_bytes() for it in theirs} == theirs


def test_another_librarys_steps_still_warn_if_the_start_is_elsewhere(old, new, caplog):
    (new / "step-500").mkdir(parents=True)
    Checkpointer(new, start_from=old).close()
    assert "step-500" in caplog.text


def test_steps_that_are_named_as_ours_need_a_new_folder(new):
    save_with_dcp(new, 10)
    (new / "step-10").rename(new / "step_00000010")
    with fails("invalid_argument", "step_00000010", "give the run a new folder"):
        Checkpointer(new, start_from=new)
    with Checkpointer(new / "meshckpt", start_from=new) as run:
        assert restored(run) == 10


def test_local_steps_count_and_a_new_start_voids_those_that_it_did_not_see(tmp_path, old, new):
    def crash_at(host, last):
        (tmp_path / host).mkdir(exist_ok=True)
        local = {"dir": tmp_path / host, "copies": 1}
        run = Checkpointer(new, start_from=old, save_policy=meshckpt.at_steps([]), local=local)
        start = restored(run), run.last_restore_report().tier
        for step in range(start[0] + 1, last + 1):
            run.save(step, state_at(step))
        run.wait()
        run.abandon()
        return start

    assert crash_at("first", 22) == (20, "start_from")
    assert crash_at("first", 24) == (22, "local")
    assert crash_at("second", 21) == (20, "start_from")
    assert crash_at("first", 20) == (20, "start_from")
