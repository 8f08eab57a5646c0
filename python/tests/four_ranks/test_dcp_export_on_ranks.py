"""The way back: meshckpt saves, several ranks export, and stock DCP loads on another mesh."""

import os
import subprocess
import sys

import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import meshckpt
from torch_checks import assert_same_tensors, group_settings, snapshot
from transformer import ShardedJob


def export_on_two_ranks(source, target):
    """As a job of its own, which must not take itself for a part of this one."""
    settings = ("OMPI_ALLOW_", "OMPI_MCA_rmaps_", "OMPI_MCA_hwloc_", "OMPI_MCA_btl", "OMPI_MCA_mpi_yield")
    environment = {
        name: it
        for name, it in os.environ.items()
        if name.startswith(settings) or not name.startswith(("OMPI", "PMIX"))
    }
    command = ["mpiexec", "-n", "2", sys.executable, "-m", "meshckpt", "export", source, target, "--format", "dcp"]
    return subprocess.run(command, env=environment, check=True, timeout=200)


def without_unused(job):
    """`get_state_dict` makes slots for a parameter that training gave none, and `dcp.load` then misses them."""
    job.state["model"].never_used.requires_grad_(False)
    return job


def test_stock_dcp_resumes_an_exported_fsdp_run_on_another_mesh(world, process_group, path):
    first = without_unused(ShardedJob(0, data=4, tensor=1))
    for _ in range(3):
        first.step()
    meshckpt.save(path / "ours", first.state | {"step": 3})
    world.together("export", lambda: world.rank == 0 and export_on_two_ranks(path / "ours", path / "dcp"))
    assert all((path / "dcp" / f"__{rank}_0.distcp").stat().st_size > 0 for rank in range(2))

    second = without_unused(ShardedJob(1, data=2, tensor=2)).state
    model, optimizer = get_state_dict(second["model"], second["optim"])
    members = [list(group["params"]) for group in optimizer["param_groups"]]
    loaded = {"model": model, "optim": optimizer, "schedule": second["schedule"], "step": 0}
    dcp.load(loaded, checkpoint_id=path / "dcp")
    set_state_dict(second["model"], second["optim"], model_state_dict=model, optim_state_dict=optimizer)

    expected = snapshot(first.state["model"], first.state["optim"])
    assert_same_tensors(snapshot(second["model"], second["optim"]), expected)
    assert group_settings(second["optim"]) == group_settings(first.state["optim"])
    assert [sorted(group["params"]) for group in optimizer["param_groups"]] == [sorted(it) for it in members]
    assert (loaded["step"], second["schedule"].last_epoch) == (3, 3)
