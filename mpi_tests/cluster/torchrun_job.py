"""The job of torchrun.sh. Each step adds 1 to a tensor in column shards."""

import argparse
import os
import signal
import socket
import subprocess

import torch
import torch.distributed as dist
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

import meshckpt

parser = argparse.ArgumentParser()
parser.add_argument("--resumes", nargs=2, metavar=("STEP", "TIER"))
parser.add_argument("--die-after", type=int)
parser.add_argument("--last", type=int, default=100)
options = parser.parse_args()


def listening_addresses():
    sockets = subprocess.check_output(["ss", "--listening", "--tcp", "--numeric", "--processes"], text=True)
    return {line.split()[3] for line in sockets.splitlines() if f"pid={os.getpid()}," in line}


meshckpt.torch.init_process_group("gloo")
whole = torch.arange(2048 * 1200.0).reshape(2048, 1200)
w = distribute_tensor(whole, init_device_mesh("cpu", (dist.get_world_size(),)), [Shard(1)], src_data_rank=None).clone()
listening_before = listening_addresses()
local = {"dir": "/dev/shm", "save_policy": meshckpt.every_n_steps(2)}
with meshckpt.Checkpointer("run", save_policy=meshckpt.at_steps([4, options.last]), local=local) as checkpointer:
    resumed, _ = checkpointer.restore({"w": w})
    if options.resumes:
        assert [str(resumed), checkpointer.last_restore_report().tier] == options.resumes
        assert torch.equal(w.full_tensor(), whole + resumed)
    for step in range((resumed or 0) + 1, options.last + 1):
        w += 1
        checkpointer.save(step, {"w": w})
        assert w.full_tensor()[0, 0] == step
        checkpointer.wait()
        if step == options.die_after:
            print(f"dying after step {step}", flush=True)
            dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)

if "TORCHELASTIC_RUN_ID" in os.environ:
    assert checkpointer.last_report().transport == "ucx"
    opened = {it.rpartition(":")[0] for it in listening_addresses() - listening_before}
    assert opened == {socket.gethostbyname(socket.gethostname())}, opened
dist.destroy_process_group()
