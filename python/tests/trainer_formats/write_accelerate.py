"""The calls that accelerate's `save_state` makes under FSDP. On CPUs, `save_state` itself would not shard."""

from accelerate import Accelerator, FullyShardedDataParallelPlugin
from accelerate.checkpointing import save_accelerator_state, save_custom_state
from accelerate.utils import save_fsdp_model, save_fsdp_optimizer
from tiny_job import (
    STEPS,
    batches,
    new_model,
    new_optimizer,
    new_scheduler,
    observed,
    record,
    run_writer,
    sharded,
    train_step,
)


def write(folder):
    accelerator = Accelerator(cpu=True)
    plugin = FullyShardedDataParallelPlugin(fsdp_version=2, state_dict_type="SHARDED_STATE_DICT")
    models = [sharded(new_model(seed)) for seed in (0, 1)]
    optimizers = [new_optimizer(it) for it in models]
    schedulers = [new_scheduler(it) for it in optimizers]
    target = folder / f"run/checkpoint_{STEPS}"
    for index, job in enumerate(zip(models, optimizers, schedulers, strict=True)):
        for batch in batches():
            train_step(*job, batch)
        save_fsdp_model(plugin, accelerator, models[index], target, index)
        save_fsdp_optimizer(plugin, accelerator, optimizers[index], models[index], target, index)
        record(observed(*job), folder / f"expected_{index}.pt")
    save_accelerator_state(target, [], [], schedulers, [], accelerator.process_index, STEPS)
    save_custom_state(schedulers[0], target)


if __name__ == "__main__":
    run_writer(write)
