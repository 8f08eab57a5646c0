"""Kills train.py on 2 ranks, resumes it on 3, and checks that it exports the model of a run that was left alone."""

import argparse
import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil  # type: ignore[import-untyped,import-not-found]  # it comes with accelerate

import meshckpt

PROMPT = "The sum of 3 and 4 is 7. The sum of 9 and 5 is"
TOLERANCE = 2e-3
"""In logits of about 100. Another number of ranks adds the gradients in another order, so the last bits differ."""
PATIENCE = 900


@contextlib.contextmanager
def training(ranks: int, model: Path, output: Path) -> Iterator[subprocess.Popen[bytes]]:
    with socket.create_server(("127.0.0.1", 0)) as server:
        meeting = ["--master-addr=127.0.0.1", f"--master-port={server.getsockname()[1]}"]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={ranks}", *meeting]
    # On CPUs, so that it needs no three GPUs.
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    print(f"== {output.name}: training on {ranks} ranks", flush=True)
    with subprocess.Popen([*torchrun, Path(__file__).with_name("train.py"), model, output], env=environment) as job:
        try:
            yield job
        finally:
            kill(job)


def kill(job: subprocess.Popen[bytes]) -> None:
    """torchrun starts each rank in a session of its own, which would outlive it."""
    if job.poll() is None:
        for process in [*psutil.Process(job.pid).children(recursive=True), job]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGKILL)


def finish(ranks: int, model: Path, output: Path) -> None:
    with training(ranks, model, output) as job:
        require(job.wait(PATIENCE) == 0, f"the job in {output} failed")


def steps_in(output: Path) -> dict[int, Path]:
    folders = sorted(output.glob("_checkpoints/step_" + "[0-9]" * 8))
    return {int(it.name.removeprefix("step_")): it for it in folders}


def losses(output: Path) -> list[float]:
    log = json.loads((output / "trainer_state.json").read_text())["log_history"]
    return [it["loss"] for it in log if "loss" in it]


def logits(folder: Path) -> Any:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokens = AutoTokenizer.from_pretrained(folder)(PROMPT, return_tensors="pt")
    return AutoModelForCausalLM.from_pretrained(folder)(**tokens).logits.detach()


def require(holds: object, otherwise: str) -> None:
    if not holds:
        sys.exit(f"check failed: {otherwise}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a download of distilbert/distilgpt2")
    parser.add_argument("work", type=Path, help="a new or empty folder, with room for 6 GB")
    options = parser.parse_args()
    model, undisturbed, killed = options.model, options.work / "undisturbed", options.work / "killed"
    require(model.is_dir(), f"{model} is not a folder")
    require(not undisturbed.exists() and not killed.exists(), f"{options.work} holds an earlier check")

    finish(2, model, undisturbed)
    with training(2, model, killed) as job:
        give_up = time.monotonic() + PATIENCE
        while not steps_in(killed):
            require(job.poll() is None and time.monotonic() < give_up, "the job saved no step")
            time.sleep(0.02)
    step = max(steps_in(killed))
    require(step < max(steps_in(undisturbed)), "the job finished before it was killed")
    print(f"== killed with SIGKILL; step {step} is committed", flush=True)
    finish(3, model, killed)

    savers = {step: meshckpt.open(folder).metadata.ranks for step, folder in steps_in(killed).items()}
    require(savers[step] == 2 and savers[max(savers)] == 3, "the second job did not go on from the first")
    print("losses, undisturbed:", *(f"{it:.5f}" for it in losses(undisturbed)))
    print("losses, resumed:    ", *(f"{it:.5f}" for it in losses(killed)))
    pairs = zip(losses(undisturbed), losses(killed), strict=True)
    require(all(abs(one - other) < 1e-4 for one, other in pairs), "the losses differ")
    expected = logits(undisturbed / "model")
    error, change = (float((logits(it) - expected).abs().max()) for it in (killed / "model", model))
    print(f"largest difference in the logits: {error:.1e} after the kill, and {change:.1e} before any training")
    require(error < TOLERANCE < change / 100, "the logits differ, or training has not changed them")
    print("the exported model gives the same logits")


if __name__ == "__main__":
    main()
