"""transformers_job.py FOLDER PART...: runs each part, and writes what rank 0 saw to FOLDER/PART.json.

A start of the Trainer takes many seconds, so one job trains many times. Undisturbed runs use transformers' own Trainer.
"""

import gc
import json
import logging
import logging.handlers
import os
import signal
import sys
from pathlib import Path

import torch
import transformers
from torch.distributed.tensor import DTensor
from transformers_tiny import (
    BATCH_SIZE,
    DATA,
    RANK,
    After,
    Stream,
    llama,
    logged,
    logits_of_export,
    trainer_for,
    with_lora,
)

import meshckpt
from meshckpt.integrations.transformers import Trainer

KINDS = {
    "ddp": {"save_total_limit": 2},
    "ddp_lora": {},
    "fsdp_lora": {"fsdp": True},
    "stream": {"data": Stream(), "accelerator_config": {"dispatch_batches": False}},
    "damaged": {"fsdp": True, "gradient_accumulation_steps": 2},
    "fsdp": {"fsdp": True, "save_steps": 1, "save_total_limit": 1, "eval_strategy": "steps", "eval_steps": 3},
}
KILLED_AFTER = 7
UNSAVED = {"of": transformers.Trainer, "save_strategy": "no"}

warnings = logging.handlers.BufferingHandler(capacity=1000)


def trainer_of(kind, folder, seed=0, **settings):
    """With another seed the stored weights are others, so that only a restore can make them right."""
    model = with_lora(llama()) if "lora" in kind else llama(seed)
    if seed:
        for weight in (it for it in model.parameters() if it.requires_grad):
            torch.nn.init.normal_(weight)
    return trainer_for(folder, model, **KINDS[kind] | settings)


def train(trainer, resume=None):
    """What a call of `train` did, however it ended."""
    steps, seen = [], {}
    warnings.buffer.clear()

    class Watch(transformers.TrainerCallback):
        def on_step_end(self, args, state, control, **_):
            steps.append(state.global_step)

    trainer.add_callback(Watch)
    try:
        trainer.train(resume_from_checkpoint=resume)
    except meshckpt.Error as error:
        seen["error"] = on_all_ranks(f"{error.code}: {error}")
    except SystemExit as end:
        seen["exit"] = on_all_ranks([end.code, trainer.state.global_step])
    torch.distributed.barrier()
    return seen | {
        "steps": steps,
        "losses": logged(trainer),
        "warnings": [it.getMessage() for it in warnings.buffer],
        "kept": sorted(it.name for it in Path(trainer.args.output_dir).glob("_checkpoints/step_*")),
        "sharded": all(isinstance(it, DTensor) for it in trainer.model.state_dict().values()),
    }


def on_all_ranks(value):
    values = [None] * torch.distributed.get_world_size()
    torch.distributed.all_gather_object(values, value)
    assert all(it == value for it in values), values
    return value


def undisturbed(folder):
    seen = {}
    for kind in KINDS:
        trainer = trainer_of(kind, folder / kind, **UNSAVED)
        seen[kind] = train(trainer) | {"logits": logits_of_export(trainer, folder / kind / "model")}
    return seen


def killed(folder, kinds=tuple(KINDS)):
    """Each kind starts the next from within its own loop, so that one SIGKILL ends them all in mid-run."""
    trainer = trainer_of(kinds[0], folder / kinds[0])

    class Interrupt(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            report = trainer.checkpointer.last_report()
            assert report is None or report.step < state.global_step, "the save was not in the background"

        def on_step_begin(self, args, state, control, **_):
            if state.global_step == KILLED_AFTER and kinds[1:]:
                trainer.checkpointer.wait()
                killed(folder, kinds[1:])
            elif state.global_step == KILLED_AFTER:  # while that step is being written
                (folder / f"rank_{RANK}_is_killed").touch()
                os.kill(os.getpid(), signal.SIGKILL)

    trainer.add_callback(Interrupt)
    trainer.train(resume_from_checkpoint=True)


def resumed(folder):
    seen = {}
    for kind in KINDS:
        sharded_files = {"fsdp_config": {"state_dict_type": "SHARDED_STATE_DICT"}} if kind == "damaged" else {}
        trainer = trainer_of(kind, folder.with_name("killed") / kind, seed=5, **sharded_files)
        seen[kind] = train(trainer, True) | {"logits": logits_of_export(trainer, folder / kind)}
    seen["finished"] = train(trainer_of("ddp", folder.with_name("killed") / "ddp", seed=5), True)
    return seen


def preempted(folder):
    """With dropout, and a worker process that gets the signal too."""

    def run(name, resume=None, signal_after=None, **settings):
        trainer = trainer_for(folder / name, llama(dropout=0.3), **{"save_steps": 100} | settings)
        if signal_after and RANK == 1:
            trainer.add_callback(After(signal_after, signal_self_and_workers))
        return train(trainer, resume)

    seen = {"undisturbed": run("undisturbed", **UNSAVED)}
    for name, step in (("within_an_epoch", 5), ("between_epochs", 3)):
        seen[name] = [run(name, signal_after=step, dataloader_num_workers=1), run(name, True)]
    return seen


def signal_self_and_workers():
    for worker in torch.multiprocessing.active_children():
        os.kill(worker.pid, signal.SIGUSR1)  # SIGTERM from its parent is how a worker is told to end
    os.kill(os.getpid(), signal.SIGTERM)


def best(folder):
    """The score is best at step 4. The run is stopped twice, and moved in between."""
    seen = {}
    for kind in ("fsdp", "ddp_lora"):

        def run(name, kind=kind, preempt_after=None, **settings):
            stopping = transformers.EarlyStoppingCallback(early_stopping_patience=2)
            extra = {"compute_metrics": lambda _: {"score": -abs(trainer.state.global_step - 4)}}
            choice = {"metric_for_best_model": "score", "load_best_model_at_end": True, "save_total_limit": 1}
            often = {"eval_strategy": "steps", "eval_steps": 2, "save_steps": 2}
            restoring = {"restore_callback_states_from_checkpoint": True}
            extra["callbacks"] = [stopping, After(preempt_after, lambda: trainer.checkpointer.request_preemption())]
            trainer = trainer_of(kind, folder / kind / name, extra=extra, **choice | often | restoring | settings)
            return trainer

        first = train(run("first", preempt_after=6))
        if RANK == 0:
            (folder / kind / "first").rename(folder / kind / "moved")
        torch.distributed.barrier()
        trainer = run("moved", seed=5)
        second = train(trainer, True) | {"logits": logits_of_export(trainer, folder / kind / "best")}
        second["best"] = trainer.state.best_model_checkpoint

        plain = trainer_of(kind, folder / kind / "plain", **UNSAVED)
        plain.add_callback(After(4, lambda plain=plain: setattr(plain.control, "should_training_stop", True)))
        plain.train()
        seen[kind] = {"first": first, "second": second, "logits": logits_of_export(plain, folder / kind / "step_4")}
    return seen


def sources(folder):
    """What `resume_from_checkpoint` may be."""

    def run(name, resume=None, kind="ddp", **settings):
        return train(trainer_of(kind, folder / name, seed=5 if resume else 0, **settings), resume)

    steps = folder / "old/_checkpoints"
    seen = {"old": run("old", save_total_limit=None)}
    seen["forgotten"] = run("old")
    seen["earlier_step"] = run("old", steps / "step_00000003")
    seen["latest_step"] = run("old", steps / "step_00000010", max_steps=11, save_total_limit=None)
    seen["other_step"] = run("a", str(steps / "step_00000003"))
    seen["other_output_dir"] = run("b", folder / "old", max_steps=12)
    seen["missing"] = run("c", folder / "nowhere")
    seen["other_batch"] = run("d", steps / "step_00000006", batch_size=BATCH_SIZE // 2)
    seen["other_batch_anew"] = run("d", steps / "step_00000006", batch_size=BATCH_SIZE // 2, ignore_data_skip=True)

    stock = trainer_of("ddp", folder / "stock", of=transformers.Trainer)
    stock.add_callback(After(6, lambda: setattr(stock.control, "should_training_stop", True)))
    train(stock)
    seen["stock_by_path"] = run("f", folder / "stock/checkpoint-3")
    seen["stock"] = run("stock", True)

    run("lora", kind="fsdp_lora", max_steps=2)
    seen["other_base"] = train(trainer_for(folder / "lora", with_lora(llama(seed=9)), max_steps=3), True)

    class Both(Trainer, transformers.Seq2SeqTrainer):
        pass

    seen["subclass"] = run("e", steps / "step_00000006", of=Both)
    return seen


def refused(folder):
    cases = {
        "save_only_model": {"save_only_model": True},
        "auto_find_batch_size": {"auto_find_batch_size": True},
        "keep_last_n": {"extra": {"checkpointer_options": {"keep_last_n": 3}}},
        "borrow": {"extra": {"checkpointer_options": {"borrow": True}}},
        "FSDP1": {"fsdp": True, "fsdp_config": {"version": 1, "sync_module_states": False}},
    }
    seen = {}
    for name, settings in cases.items():
        try:
            seen[name] = train(trainer_for(folder, llama(), **settings)).get("error")
        except meshckpt.Error as error:
            seen[name] = on_all_ranks(f"{error.code}: {error}")
    return seen


def epochs(folder):
    """Saves by epoch, with a local tier and a policy of the Checkpointer's beside that."""
    (folder / "hosts").mkdir(parents=True, exist_ok=True)
    local = {"dir": folder / "hosts", "save_policy": meshckpt.every_n_steps(1), "copies": 1}
    options = {"local": local, "save_policy": meshckpt.at_steps([2, 4])}
    by_epoch = {"save_strategy": "epoch", "eval_strategy": "epoch", "metric_for_best_model": "loss"}

    def run(seed):
        extra = {"checkpointer_options": options}
        return trainer_for(folder / "run", llama(seed), extra=extra, load_best_model_at_end=True, **by_epoch)

    first = run(0)
    first.add_callback(After(3, lambda: first.checkpointer.request_preemption()))
    seen = {"first": train(first)}
    second = run(5)
    seen["second"] = train(second, True) | {"evaluations": logged(second, "eval_loss")}
    return seen


VARIANTS = {
    "adafactor": {"optim": "adafactor"},
    "plateau": {
        "lr_scheduler_type": "reduce_lr_on_plateau",
        "lr_scheduler_kwargs": {"patience": 0, "threshold": 0.5},
        "eval_strategy": "steps",
        "eval_steps": 2,
    },
    "bfloat16": {"bf16": True, "fsdp": True},
    "recomputed": {"fsdp": True, "fsdp_config": {"activation_checkpointing": True}},
    "unsharded_after_forward": {"fsdp": True, "fsdp_config": {"reshard_after_forward": False}},
    "compiled": {"torch_compile": True, "torch_compile_backend": "eager"},
    "split_batches": {"accelerator_config": {"split_batches": True}, "per_device_train_batch_size": BATCH_SIZE},
    "uneven_epochs": {"data": DATA[:41], "gradient_accumulation_steps": 2, "max_steps": -1, "num_train_epochs": 2.5},
    "dispatched_stream": {"data": Stream()},
    "stream_at_its_end": {"data": Stream(), "batch_size": 8},
    "scaler": {},
}


def variants(folder):
    """Each goes on from step 6 of its own first run, in another folder."""
    seen = {}
    for name, settings in VARIANTS.items():
        runs = []
        for seed, resume in ((0, None), (5, folder / name / "0/_checkpoints/step_00000006")):
            trainer = trainer_for(folder / name / str(seed), llama(seed, dropout=0.2), **settings)
            if name == "scaler":  # as fp16 gives one on a GPU
                trainer.accelerator.scaler = torch.amp.GradScaler("cpu", growth_interval=2)
                trainer.accelerator.native_amp, trainer.accelerator.state._mixed_precision = True, "fp16"
            runs.append(train(trainer, resume) | {"logits": logits_of_export(trainer, folder / name / f"model_{seed}")})
            runs[-1]["scale"] = trainer.accelerator.scaler and trainer.accelerator.scaler.get_scale()
        seen[name] = runs
    return seen


def crossed(folder):
    """From DDP to FSDP2 and back."""
    train(trainer_for(folder / "ddp", llama()))
    to_fsdp = train(trainer_for(folder / "fsdp", llama(5), fsdp=True), folder / "ddp/_checkpoints/step_00000003")
    to_ddp = train(trainer_for(folder / "back", llama(5)), folder / "fsdp/_checkpoints/step_00000006")
    return {"to_fsdp": to_fsdp, "to_ddp": to_ddp}


def endless(folder):
    """For a signal from outside."""
    trainer = trainer_for(folder, llama(), fsdp=True, max_steps=100_000, save_strategy="no", dataloader_num_workers=1)
    trainer.add_callback(After(2, (folder / "is_training").touch))
    trainer.train(resume_from_checkpoint=True)


def restarted(folder):
    """Rank 1 dies once, and torchrun starts all ranks again."""
    trainer = trainer_of("fsdp", folder)
    if RANK == 1 and os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
        trainer.add_callback(After(KILLED_AFTER, lambda: os.kill(os.getpid(), signal.SIGKILL)))
    return train(trainer, True)


def main():
    root = Path(sys.argv[1])
    gc.freeze()  # each call of `train` collects garbage, which would take longer than its steps
    transformers.logging.disable_progress_bar()
    logging.getLogger("meshckpt").addHandler(warnings)
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        meshckpt.torch.init_process_group("gloo")
    for part in sys.argv[2:]:
        seen = globals()[part](root / part)
        if RANK == 0:
            (root / f"{part}.json").write_text(json.dumps(seen))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
