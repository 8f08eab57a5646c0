"""Whole programs: how they end, and what signals do to them."""

import os
import signal
import sys
import time
from pathlib import Path

import pytest

import meshckpt
from launchers import JOBS_USE_TORCHRUN

PATIENCE = 120


def test_the_loop_in_the_manual_runs(start, tmp_path):
    manual = (Path(__file__).parents[3] / "docs" / "python.md").read_text()
    assert start(manual.split("```python")[1].split("```")[0]).wait(PATIENCE) == 0
    stored = meshckpt.open(tmp_path / "run" / "step_00000250")
    assert (stored["tokens_seen"], stored["model/w"][-1, -1]) == (250 * 4096, 250)


@pytest.mark.parametrize(
    ("first_line", "failure"),
    [
        ("", "raise RuntimeError"),
        ("", "sys.exit(3)"),
        ("", "raise KeyboardInterrupt"),
        ("from mpi4py import MPI", "1 / 0"),
    ],
)
def test_a_rank_that_fails_ends_the_job_rather_than_wait_for_the_others(start, first_line, failure):
    job = start(f"""
        {first_line}
        with meshckpt.Checkpointer("run") as checkpointer:
            checkpointer.save(1, {{"w": np.ones(4)}})
            if meshckpt.Mesh().rank == 1:
                {failure}
            time.sleep(1000)
    """)
    assert job.wait(PATIENCE) != 0


def test_ctrl_c_ends_a_rank_that_waits_for_one_that_never_comes(start, tmp_path):
    job = start("""
        mesh = meshckpt.Mesh()
        if mesh.rank == 1:
            time.sleep(1000)
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        meshckpt.save("c", {"w": np.ones(4)}, mesh=mesh)
    """)
    assert job.wait(PATIENCE) == (1 if JOBS_USE_TORCHRUN else 128 + signal.SIGINT)
    assert "interrupted" in (tmp_path / "log").read_text()


@pytest.mark.parametrize("first_line", ["", "import mpi4py; mpi4py.rc.thread_level = 'single'; from mpi4py import MPI"])
def test_a_save_in_flight_at_exit_is_finished(start, tmp_path, first_line):
    job = start(f"""
        {first_line}
        checkpointer = meshckpt.Checkpointer("run", borrow=True)
        checkpointer.save(1, {{"w": np.full(2**23, 7, "f4")}}, progress=lambda done, total: None)
    """)
    assert job.wait(PATIENCE) == 0
    assert (meshckpt.open(tmp_path / "run" / "step_00000001")["w"][:] == 7).all()


def test_a_progress_callback_that_waits_for_the_gil_at_exit_does_not_fail_the_save(start, tmp_path):
    program = """
        sys.setswitchinterval(1000)
        checkpointer = meshckpt.Checkpointer("run")
        ready = threading.Event()
        checkpointer.save(1, {"w": np.full(2**25, 7, "f4")}, progress=lambda done, total: ready.set())
        ready.wait()
        keep_the_gil_until = time.monotonic() + 1
        while time.monotonic() < keep_the_gil_until:
            pass
    """
    assert start(program).wait(PATIENCE) == 0
    assert (meshckpt.open(tmp_path / "run" / "step_00000001")["w"][:] == 7).all()


def test_a_displaced_handler_gives_a_warning_either_way(start, tmp_path):
    program = """
        signal.signal(signal.SIGUSR1, print)
        meshckpt.install_signal_handlers()
        print("installed", file=sys.stderr)
        signal.signal(signal.SIGTERM, print)  # as jax.distributed.initialize does
        with meshckpt.Checkpointer("run", handle_signals=True) as checkpointer:
            checkpointer.save(1, {})
    """
    assert start(program, [sys.executable]).wait(PATIENCE) == 0
    before, after = (tmp_path / "log").read_text().split("installed\n")
    assert "SIGUSR1" in before
    assert "SIGTERM" in after


def test_a_forked_process_can_still_be_ended_by_its_parent(start):
    program = """
        import multiprocessing
        meshckpt.install_signal_handlers()
        fork = multiprocessing.get_context("fork")
        started = fork.Event()
        child = fork.Process(target=lambda: (started.set(), time.sleep(1000)))
        child.start()
        started.wait()
        child.terminate()
        child.join()
        assert child.exitcode == -signal.SIGTERM
    """
    assert start(program, [sys.executable]).wait(PATIENCE) == 0


def test_preemption_reaches_dataloader_workers_too_and_the_step_is_saved(start, tmp_path):
    job = start("""
        meshckpt.install_signal_handlers()
        import pathlib, torch

        class Pids(torch.utils.data.IterableDataset):
            def __iter__(self):
                return iter(os.getpid, None)

        rank = meshckpt.Mesh().rank
        batches = iter(torch.utils.data.DataLoader(Pids(), batch_size=None, num_workers=2))
        workers = {next(batches) for _ in range(2)}
        never = meshckpt.at_steps([])
        with meshckpt.Checkpointer("run", save_policy=never, handle_signals=True, agreement_lag=20) as checkpointer:
            pathlib.Path(f"{rank}.new").write_text(" ".join(map(str, [*workers, os.getpid()])))
            os.rename(f"{rank}.new", f"{rank}.pids")
            for step, worker in enumerate(batches):
                checkpointer.save(step, {"step": meshckpt.PerRank(step)})
                if checkpointer.preempted():
                    break
                time.sleep(0.01)
        assert {next(batches) for _ in range(20)} == workers
    """)
    deadline = time.monotonic() + PATIENCE
    while len(files := list(tmp_path.glob("*.pids"))) < 2:
        assert job.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.1)
    for pid in (int(word) for file in files for word in file.read_text().split()):  # as Slurm does
        os.kill(pid, signal.SIGUSR1)
        os.kill(pid, signal.SIGTERM)
    assert job.wait(PATIENCE) == 0
    (folder,) = (tmp_path / "run").glob("step_*")
    stored = meshckpt.open(folder)
    assert stored["step"] == dict.fromkeys(range(2), stored.metadata.step)


@pytest.mark.parametrize("setup", ["", "import logging; logging.basicConfig()"])
def test_the_environment_turns_the_log_on_and_rank_zero_speaks(start, tmp_path, setup):
    program = f"""
    {setup}
    meshckpt.save("c", {{"w": np.ones(1 << 20)}}, progress=meshckpt.ProgressBar())
    """
    assert start(program, MESHCKPT_LOG="info").wait(PATIENCE) == 0
    log = (tmp_path / "log").read_text()
    assert (log.count("meshckpt: saved c in"), log.count("100% of 8.0 MiB")) == (1, 1)


def test_hooks_that_only_together_outlast_the_deadline_do_not_end_the_job(start, tmp_path):
    program = """
    with meshckpt.Checkpointer("run", on_durable=lambda step, path: time.sleep(2.2)) as checkpointer:
        for step in (1, 2, 3):
            checkpointer.save(step, {"w": np.ones(4)})
    """
    assert start(program, MESHCKPT_DEADLINE="4s").wait(PATIENCE) == 0
