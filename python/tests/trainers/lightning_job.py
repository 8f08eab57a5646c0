"""Trains a small model under Lightning: `lightning_job.py ROOT RANKS SCENE...`.

A scene is API:STRATEGY:ENDING, such as trainer:ddp:kill. Each has a folder ROOT/API-STRATEGY, resumes from what is
there, and appends its losses to the file `losses`. The global batch is the same on any number of ranks.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

import lightning
import torch
from lightning.pytorch.utilities.exceptions import SIGTERMException
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from meshckpt.integrations.lightning import FabricCheckpoints, ModelCheckpoint

BATCH, BATCHES, EPOCHS = 12, 8, 3
STEPS = BATCHES * EPOCHS
INTERRUPTED_AT = {"kill": 15, "preempt": 10}
QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def dataset(size=BATCH * BATCHES):
    inputs = torch.randn(size, 5, generator=torch.Generator().manual_seed(size))
    return TensorDataset(inputs, inputs.sin().sum(1, keepdim=True))


def loader(size=BATCH * BATCHES, num_replicas=1, rank=0, **options):
    data = dataset(size)
    return DataLoader(data, BATCH // num_replicas, sampler=DistributedSampler(data, num_replicas, rank), **options)


def network(width=10, dropout=0.0):
    torch.manual_seed(0)
    layers = torch.nn.Linear(5, width), torch.nn.Tanh(), torch.nn.Dropout(dropout), torch.nn.Linear(width, 1)
    return torch.nn.Sequential(*layers)


def shard(net, device_mesh):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

    if device_mesh["tensor_parallel"].size() > 1:
        return parallelize_module(net, device_mesh["tensor_parallel"], {"0": ColwiseParallel(), "3": RowwiseParallel()})
    return fully_shard(net, mesh=device_mesh["data_parallel"])


def optimizers(net, zero=False):
    if zero:
        from torch.distributed.optim import ZeroRedundancyOptimizer

        optimizer = ZeroRedundancyOptimizer(net.parameters(), torch.optim.AdamW, lr=0.05)
    else:
        optimizer = torch.optim.AdamW(net.parameters(), lr=0.05)
    return optimizer, torch.optim.lr_scheduler.MultiStepLR(optimizer, [5, 18], 0.5)


class Model(lightning.LightningModule):
    def __init__(self, width=10, dropout=0.0, zero=False):
        super().__init__()
        self.save_hyperparameters()
        self.net = network(width, dropout)
        self.is_sharded = False
        self.losses = {}

    def configure_model(self):
        if self.device_mesh and not self.is_sharded:
            shard(self.net, self.device_mesh)
            self.is_sharded = True

    def configure_optimizers(self):
        optimizer, scheduler = optimizers(self.net, self.hparams.zero)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def train_dataloader(self):
        return loader(**(self.trainer.distributed_sampler_kwargs or {}))

    def val_dataloader(self):
        return loader(BATCH, **(self.trainer.distributed_sampler_kwargs or {}))

    def training_step(self, batch):
        loss = torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])
        self.losses[self.global_step + 1] = self.trainer.strategy.reduce(loss.detach().clone()).item()
        return loss

    def validation_step(self, batch):
        self.log("val_loss", torch.nn.functional.mse_loss(self.net(batch[0]), batch[1]), sync_dist=True)


class Scene:
    def __init__(self, root, ranks, text):
        self.api, self.strategy, self.ending = text.split(":")
        self.ranks = ranks
        self.folder = root / f"{self.api}-{self.strategy}"
        self.folder.mkdir(parents=True, exist_ok=True)

    def placement(self, strategies):
        if self.strategy in ("ddp", "zero"):
            strategy = "ddp"
        else:
            sizes = (self.ranks, 1) if self.strategy == "fsdp" else (1, self.ranks)
            strategy = strategies.ModelParallelStrategy(
                **self.extra(), data_parallel_size=sizes[0], tensor_parallel_size=sizes[1]
            )
        return {"devices": self.ranks, "strategy": strategy}

    def extra(self):
        return {"parallelize_fn": shard} if self.api == "fabric" else {}

    def note(self, name, value):
        if torch.distributed.get_rank() == 0:
            with (self.folder / name).open("a") as file:
                print(json.dumps(value), file=file)

    def stop_the_launcher(self):
        if torch.distributed.get_rank() == 0:
            os.kill(os.getppid(), signal.SIGTERM)
        time.sleep(3)  # for torchrun to pass it on

    def after_step(self, step, loss):
        self.note("losses", [step, loss])
        if self.ending == "fail" and (step, torch.distributed.get_rank()) == (15, self.ranks - 1):
            raise ValueError("one rank fails")
        if self.ending == "stop" and step == 10:
            self.stop_the_launcher()
        if step == INTERRUPTED_AT.get(self.ending):
            torch.distributed.barrier()
            if self.ending == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            elif torch.distributed.get_rank() == self.ranks - 1:
                os.kill(os.getpid(), signal.SIGTERM)


def with_trainer(scene):
    class Interrupted(Model):
        def on_train_batch_end(self, *_):
            scene.after_step(self.global_step, self.losses[self.global_step])

    best = ModelCheckpoint(scene.folder, "best-{step}", monitor="val_loss", save_top_k=2)
    recent = ModelCheckpoint(scene.folder, "recent-{step}", every_n_train_steps=3, save_last=True)
    timer = lightning.pytorch.callbacks.Timer()  # its state differs by rank
    placement = scene.placement(lightning.pytorch.strategies)
    trainer = lightning.Trainer(max_epochs=EPOCHS, callbacks=[best, recent, timer], **placement, **QUIET)
    model = Interrupted(zero=scene.strategy == "zero")
    try:
        trainer.fit(model, ckpt_path="last")
    except SIGTERMException:
        scene.note("preempted", trainer.global_step)
        return
    trainer.save_checkpoint(scene.folder / "final.ckpt")
    (result,) = trainer.validate(Model(), ckpt_path="best", verbose=False)
    scene.note("best", [Path(best.best_model_path).name, result["val_loss"]])


def with_fabric(scene):
    fabric = lightning.Fabric(accelerator="cpu", **scene.placement(lightning.fabric.strategies))
    fabric.launch()
    model = fabric.setup(network())
    optimizer, scheduler = optimizers(model, scene.strategy == "zero")
    state = {"model": model, "optimizer": fabric.setup_optimizers(optimizer), "scheduler": scheduler, "step": 0}
    batches = loader(**fabric.strategy.distributed_sampler_kwargs)
    with FabricCheckpoints(fabric, scene.folder) as checkpoints:
        checkpoints.resume(state)
        while state["step"] < STEPS:
            batches.sampler.set_epoch(state["step"] // BATCHES)
            inputs, targets = list(batches)[state["step"] % BATCHES]
            loss = torch.nn.functional.mse_loss(model(inputs), targets)
            fabric.backward(loss)
            state["optimizer"].step()
            state["optimizer"].zero_grad()
            scheduler.step()
            state["step"] += 1
            if state["step"] % 3 == 0:
                fabric.save(scene.folder / "last.ckpt", state)
            scene.after_step(state["step"], fabric.all_reduce(loss.detach()).item())
            if checkpoints.preempted(state):
                scene.note("preempted", state["step"])
                return
        scene.note("rest", fabric.load(scene.folder / "last.ckpt", {"model": model})["step"])


if __name__ == "__main__":
    for text in sys.argv[3:]:
        scene = Scene(Path(sys.argv[1]), int(sys.argv[2]), text)
        (with_trainer if scene.api == "trainer" else with_fabric)(scene)
    torch.distributed.destroy_process_group()
