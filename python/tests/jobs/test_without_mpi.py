"""Whole programs that MPI did not start."""

import re
import signal
import sys
import time

import numpy as np

import meshckpt
from launchers import free_port, torchrun

PATIENCE = 240


def test_a_job_under_torchrun_from_its_start_to_its_exit(start, tmp_path):
    meshckpt.save(tmp_path / "by_mpi", {"w": np.arange(3000.0)})
    program = """
        import pathlib, pytest, torch, torch.distributed as dist
        from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

        def listening():
            rows = [line.split() for it in ("tcp", "tcp6") for line in open(f"/proc/self/net/{it}")]
            own = {str(it.resolve()).split("/")[-1] for it in pathlib.Path("/proc/self/fd").iterdir()}
            return {row[1] for row in rows if row[3] == "0A" and f"socket:[{row[9]}]" in own}

        def caught_signals():
            return [line for line in open("/proc/self/status") if line.startswith("SigCgt")]

        with pytest.raises(meshckpt.Error, match="initialise torch.distributed first"):
            meshckpt.Checkpointer("run")
        meshckpt.save(f"alone{os.environ['RANK']}", {"w": np.ones(2)}, mesh=meshckpt.Mesh(comm="self"))

        dist.init_process_group("gloo")
        rank, before = dist.get_rank(), (listening(), caught_signals())
        w = distribute_tensor(torch.zeros(3000, dtype=torch.float64), init_device_mesh("cpu", (3,)), [Shard(0)])
        meshckpt.restore("by_mpi", {"w": w})
        assert torch.equal(w.full_tensor(), torch.arange(3000.0).double())
        assert before[0]
        assert (listening(), caught_signals()) == before

        # Background saves, beside the job's own collective calls.
        with meshckpt.Checkpointer("run") as checkpointer:
            for step in range(1, 6):
                w += 1
                checkpointer.save(step, {"w": w})
                for _ in range(20):
                    assert w.full_tensor()[0] == step
        assert (checkpointer.last_report().transport, checkpointer.last_report().writer) == ("ucx", "direct")

        with pytest.raises(meshckpt.Error, match=r"ZeroDivisionError.*on rank 2"):
            meshckpt.Mesh().together("divide", lambda: 1 / (rank - 2))

        outer = dist.new_group([0, 2])
        if rank != 1:
            meshckpt.save("outer", {"rank": meshckpt.PerRank(rank)}, mesh=meshckpt.Mesh(comm=outer))

        dist.barrier()
        dist.destroy_process_group()
        with meshckpt.Checkpointer("hooked", on_durable_command=["sh", "-c", "env > hook.env"]) as checkpointer:
            checkpointer.save(1, {})
        unclosed = meshckpt.Checkpointer("after")
        unclosed.save(1, {"w": np.full(2**23, 7, "f4")})
        assert not meshckpt._core.mpi_is_started()
    """
    assert start(program, torchrun(3)).wait(PATIENCE) == 0
    assert "UCX" not in (tmp_path / "log").read_text()
    assert sorted(it.name for it in tmp_path.glob("alone*")) == ["alone0", "alone1", "alone2"]
    assert (meshckpt.open(tmp_path / "run/step_00000005")["w"][:] == np.arange(3000) + 5).all()
    assert not re.search(r"^(RANK|WORLD_SIZE|TORCHELASTIC_\w+)=", (tmp_path / "hook.env").read_text(), re.MULTILINE)
    assert meshckpt.open(tmp_path / "outer")["rank"] == {0: 0, 1: 2}
    assert (meshckpt.open(tmp_path / "after/step_00000001")["w"][:] == 7).all()


def test_a_restart_resumes_from_the_local_tier_and_a_signal_to_torchrun_saves_the_step(start, tmp_path):
    program = """
        import pathlib, torch.distributed as dist

        # gloo would take the first attempt's addresses from the store.
        attempt = os.environ["TORCHELASTIC_RESTART_COUNT"]
        store = dist.TCPStore(os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
        rank = int(os.environ["RANK"])
        dist.init_process_group("gloo", store=dist.PrefixStore(attempt, store), rank=rank, world_size=2)

        os.makedirs("host", exist_ok=True)
        local = {"dir": "host", "save_policy": meshckpt.every_n_steps(2)}
        options = {"save_policy": meshckpt.at_steps([]), "local": local, "handle_signals": True}
        with meshckpt.Checkpointer("run", **options) as checkpointer:
            step, state = checkpointer.restore({"w": np.zeros(100)})
            if attempt == "1":
                assert (step, state["w"][0], checkpointer.last_restore_report().tier) == (4, 4, "local")
                pathlib.Path(f"resumed{rank}").touch()
            for step in range((step or 0) + 1, 10**6):
                state["w"] += 1
                checkpointer.save(step, state)
                if checkpointer.preempted():
                    break
                if (attempt, step) == ("0", 5):
                    checkpointer.wait()
                    os.kill(os.getpid(), signal.SIGKILL)
                time.sleep(0.01)
    """
    job = start(program, torchrun(2, "--max-restarts=1"))
    deadline = time.monotonic() + PATIENCE
    while len(list(tmp_path.glob("resumed*"))) < 2:
        assert job.poll() is None
        assert time.monotonic() < deadline
        time.sleep(0.1)
    job.send_signal(signal.SIGTERM)
    job.wait(PATIENCE)
    stored = meshckpt.open(max((tmp_path / "run").glob("step_*")))
    assert stored["w"][0] == stored.metadata.step > 4


def test_a_rank_that_never_comes_is_named_at_the_deadline(start, tmp_path):
    program = """
        meshckpt.torch.init_process_group("gloo")
        if os.environ["RANK"] == "1":
            time.sleep(1000)
        meshckpt.save("c", {"w": np.ones(2)})
    """
    assert start(program, torchrun(2), MESHCKPT_DEADLINE="1s").wait(PATIENCE) != 0
    assert re.search(r"wait for rank 1 to come.*exitcode: 124", (tmp_path / "log").read_text(), re.DOTALL)


def test_a_rank_does_not_wait_for_one_that_has_died_though_no_launcher_ends_it(start, tmp_path):
    program = """
        import torch.distributed as dist

        dist.init_process_group("gloo", f"file://{os.getcwd()}/store", rank=int(os.environ["PROCESS"]), world_size=2)
        state = {"w": meshckpt.Tensor.sharded(np.ones((4096, 2048), "f4"), (4096, 4096), "-, ranks")}
        with meshckpt.Checkpointer("run") as checkpointer:
            checkpointer.save(1, state)
            checkpointer.wait()
            checkpointer.save(2, state, progress=lambda done, total: dist.get_rank() and done and os._exit(9))
    """
    processes = [start(program, [sys.executable], PROCESS=number, GLOO_SOCKET_IFNAME="lo") for number in "01"]
    assert [it.wait(PATIENCE) for it in processes] == [1, 9]
    assert re.search(r"meshckpt.Error: .*(rank 1 has exited|with another rank)", (tmp_path / "log").read_text())
    assert [it.name for it in (tmp_path / "run").glob("step_????????")] == ["step_00000001"]


def test_the_processes_of_jax_need_no_launcher(start, tmp_path):
    program = """
        import jax

        address = os.environ["MEETING_PLACE"]
        jax.distributed.initialize(address, 2, int(os.environ["PROCESS"]), coordinator_bind_address=address)
        devices = jax.make_mesh((2,), ("x",))
        whole = np.arange(64, dtype="f4").reshape(8, 8)

        def sharded(array, *spec):
            return jax.make_array_from_callback((8, 8), jax.NamedSharding(devices, jax.P(*spec)), lambda at: array[at])

        with meshckpt.Checkpointer("run") as checkpointer:
            checkpointer.save(1, {"w": sharded(whole, "x")})
            checkpointer.wait()
            _, state = checkpointer.restore({"w": sharded(whole * 0, None, "x")})
        (shard,) = state["w"].addressable_shards
        assert (np.asarray(shard.data) == whole[shard.index]).all()
        assert not meshckpt._core.mpi_is_started()
    """
    address = f"127.0.0.1:{free_port()}"
    processes = [start(program, [sys.executable], PROCESS=number, MEETING_PLACE=address) for number in "01"]
    assert [it.wait(PATIENCE) for it in processes] == [0, 0]
    assert (meshckpt.open(tmp_path / "run/step_00000001")["w"][:] == np.arange(64).reshape(8, 8)).all()
