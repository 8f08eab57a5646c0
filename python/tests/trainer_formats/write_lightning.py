"""Lightning's Trainer and Fabric, each with ModelParallelStrategy, and the Trainer's plain .ckpt."""

import argparse
from pathlib import Path

import lightning
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.fabric.strategies import ModelParallelStrategy as FabricStrategy
from lightning.fabric.utilities import AttributeDict
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.strategies import ModelParallelStrategy
from tiny_job import (
    STEPS,
    batches,
    new_model,
    new_optimizer,
    new_scheduler,
    observed,
    record,
    run_writer,
    train_step,
)
from torch.distributed.fsdp import fully_shard


class Module(lightning.LightningModule):
    def __init__(self, seed, lr=0.01, data=Path("data/train"), options=None):
        super().__init__()
        self.save_hyperparameters()
        self.net = new_model(seed)

    def configure_model(self):
        if self.device_mesh is not None:
            fully_shard(self.net, mesh=self.device_mesh["data_parallel"])

    def training_step(self, batch):
        loss = self.net(batch).square().mean()
        self.log("loss", loss)
        return loss

    def configure_optimizers(self):
        optimizer = new_optimizer(self, self.hparams.lr)
        return [optimizer], [{"scheduler": new_scheduler(optimizer), "interval": "step"}]


def placement():
    """With its own environment, Lightning does not look for a cluster's."""
    return {"accelerator": "cpu", "devices": 2, "plugins": [LightningEnvironment()]}


def fit(folder, strategy):
    module = Module(seed=0, options=AttributeDict(head=argparse.Namespace(depth=3)))
    callbacks = [ModelCheckpoint(folder / "run", every_n_train_steps=2, save_top_k=-1), EarlyStopping("loss")]
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    trainer = lightning.Trainer(strategy=strategy, max_steps=STEPS, callbacks=callbacks, **placement(), **quiet)
    trainer.fit(module, iter(batches()))
    record(observed(module, trainer.optimizers[0], trainer.lr_scheduler_configs[0].scheduler), folder / "expected.pt")


def run_fabric(folder):
    strategy = FabricStrategy(lambda model, mesh: fully_shard(model, mesh=mesh["data_parallel"]), 2, 1)
    fabric = lightning.Fabric(strategy=strategy, **placement())
    fabric.launch()
    model = fabric.setup(new_model(seed=0))
    optimizer = fabric.setup_optimizers(new_optimizer(model))
    scheduler = new_scheduler(optimizer)
    for batch in batches():
        train_step(model, optimizer, scheduler, batch)
    fabric.save(folder / "checkpoint", {"model": model, "optimizer": optimizer, "scheduler": scheduler, "step": STEPS})
    record(observed(model, optimizer, scheduler), folder / "expected.pt")


def write(folder):
    fit(folder / "plain", "ddp")
    fit(folder / "sharded", ModelParallelStrategy(2, 1))
    run_fabric(folder / "fabric")


if __name__ == "__main__":
    run_writer(write)
