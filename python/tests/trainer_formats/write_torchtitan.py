"""torchtitan's checkpoint manager, with its containers and its data loader."""

import torch
import torch.distributed as dist
from tiny_job import STEPS, batches, new_model, observed, record, run_writer, sharded, train_step
from torchtitan.components.checkpointer import CheckpointManager
from torchtitan.components.dataloader import ParallelAwareDataloader
from torchtitan.components.optimizer import LRSchedulersContainer, OptimizersContainer, ParamGroupConfig


class Batches(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(batches())


class TrainState:
    step = 0

    def state_dict(self):
        return {"step": self.step, "ntokens_seen": 40 * self.step}

    def load_state_dict(self, state):
        self.step = state["step"]


def new_containers(model, lr=0.01):
    groups = [
        ParamGroupConfig(pattern=pattern, optimizer_name="AdamW", optimizer_kwargs=settings)
        for pattern, settings in ((r"[02]\.weight", {"lr": lr}), (".*", {"lr": 2 * lr, "weight_decay": 0.0}))
    ]
    optimizers = OptimizersContainer.Config(param_groups=groups, implementation="for-loop").build(model_parts=[model])
    return optimizers, LRSchedulersContainer.Config(warmup_steps=2).build(optimizers=optimizers, training_steps=20)


def write(folder):
    model = sharded(new_model(seed=0))
    optimizers, schedulers = new_containers(model)
    loader = ParallelAwareDataloader(Batches(), dist.get_rank(), dist.get_world_size(), batch_size=None)
    progress = TrainState()
    manager = CheckpointManager.Config(enable=True, interval=2, keep_latest_k=0).build(
        dataloader=loader,
        model_parts=[model],
        optimizers=optimizers,
        lr_schedulers=schedulers,
        states={"train_state": progress},
        sd_adapter=None,
        base_folder=str(folder),
    )
    for progress.step, batch in enumerate(loader, 1):
        train_step(model, optimizers, schedulers, batch)
        manager.save(progress.step)
    record(observed(model, optimizers.optimizers[0], schedulers), folder / "expected.pt")
    manager.folder = str(folder / "final")
    manager.save(STEPS, last_step=True)
    manager.close()


if __name__ == "__main__":
    run_writer(write)
