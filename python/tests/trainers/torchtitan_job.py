"""torchtitan's own Trainer with a tiny Llama on CPUs: torchtitan_job.py PLAN

The plan is a JSON list of runs, each with a name, a function of this file that makes the config, and torchtitan's
command line. Each rank writes a run's losses, or its error, to NAME.RANK.json.
"""

import json
import os
import signal
import sys
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from torchtitan.tools import utils

sys.modules.setdefault("tensorflow", None)  # TensorBoard would take the tests' folder of that name for it

# A double for the accelerator, which torchtitan's other modules take from here when they are imported.
utils.device_type, utils.device_module = "cpu", mock.MagicMock()
utils.device_module.get_device_name.return_value = "cpu"
utils.device_module.get_device_properties.return_value.total_memory = 1 << 30
utils.device_module.memory_stats.return_value = {}
utils.get_local_device = lambda: torch.device("cpu")

from torch.distributed.fsdp import FSDPModule  # noqa: E402
from torchtitan import trainer as titan_trainer  # noqa: E402
from torchtitan.components import checkpointer  # noqa: E402
from torchtitan.components.loss import CrossEntropyLoss  # noqa: E402
from torchtitan.components.optimizer import default_adamw  # noqa: E402
from torchtitan.config import ConfigManager  # noqa: E402
from torchtitan.models import llama3  # noqa: E402
from torchtitan.models.common.attention import ScaledDotProductAttention  # noqa: E402
from torchtitan.models.llama3.config_registry import llama3_debugmodel  # noqa: E402

import meshckpt  # noqa: E402
from meshckpt.integrations.torchtitan import CheckpointManager, FeedLoader  # noqa: E402

WIDTH, HEADS, VOCABULARY = 16, 2, 32


def tiny_llama():
    spec = llama3.model_registry("debugmodel")
    model = spec.model
    model.dim = model.tok_embeddings.embedding_dim = model.norm.normalized_shape = model.lm_head.in_features = WIDTH
    model.vocab_size = model.tok_embeddings.num_embeddings = model.lm_head.out_features = VOCABULARY
    rope = llama3.ComplexRoPE.Config(dim=WIDTH // HEADS, max_seq_len=64)
    # Flex attention has no backward pass on CPUs.
    with mock.patch.object(llama3, "get_attention_config", return_value=ScaledDotProductAttention.Config()):
        model.layers = llama3._build_llama3_layers(
            n_layers=2, dim=WIDTH, n_heads=HEADS, hidden_dim=24, rope=rope, attn_backend="plain"
        )
    return spec


def with_their_manager():
    config = llama3_debugmodel()
    config.model_spec = tiny_llama()
    config.loss = CrossEntropyLoss.Config(global_vocab_size=VOCABULARY)
    config.optimizer = default_adamw(lr=0.02)
    config.optimizer.implementation = "for-loop"
    config.activation_checkpoint = None
    config.hf_assets_path, config.dataloader.dataset_path = "tokenizer", "data"
    config.parallelism.spmd_backend, config.parallelism.pipeline_parallel_schedule = "partial_dtensor", "1F1B"
    config.debug.seed = 1
    training = config.training
    training.steps, training.seq_len, training.local_batch_size, training.global_batch_size = 8, 8, 2, 12
    training.mixed_precision_param, training.disable_cuda_graphs = "float32", True
    config.checkpoint = checkpointer.CheckpointManager.Config(enable=True, interval=2)
    return config


def plain():
    config = with_their_manager()
    config.checkpoint = CheckpointManager.Config(enable=True, interval=2)
    return config


def with_feeds():
    config = plain()
    config.dataloader = FeedLoader.Config(loader=config.dataloader, feeds=6)
    return config


def join_microbatches(schedule):
    """torchtitan hands over microbatches, and this torch takes only whole batches."""
    step = schedule.step

    def whole_step(arg_mbs, kwarg_mbs, target_mbs, **options):
        inputs = [torch.cat(it) for it in zip(*arg_mbs or (), strict=True)]
        named = {key: torch.cat([it[key] for it in kwarg_mbs]) for key in kwarg_mbs[0]}
        return step(*inputs, target=target_mbs and torch.cat(target_mbs), **named, **options)

    schedule.step = whole_step


def train(config, arguments, signals=(), fail_at=None):
    """`signals` are each a step and the name of a signal, which the last rank gets in that step."""
    trainer = ConfigManager().parse_args(["--module", "__main__", "--config", config, *arguments]).build()
    for module in (it for part in trainer.model_parts for it in part.modules() if isinstance(it, FSDPModule)):
        module.set_force_sum_reduction_for_comms(True)  # all that gloo has
    if trainer.parallel_dims.pp_enabled:
        join_microbatches(trainer.pp_schedule)
    losses = {}

    def log(step, loss, *_, **__):
        losses[step] = loss
        if dist.get_rank() == dist.get_world_size() - 1:
            if step == fail_at:
                raise RuntimeError("this rank alone fails")
            for name in (name for at, name in signals if at == step):
                os.kill(os.getpid(), getattr(signal, name))

    trainer.metrics_processor.log = log
    try:
        if trainer.config.checkpoint.create_seed_checkpoint:
            trainer.checkpointer.save(curr_step=0, last_step=True)
        else:
            trainer.train()
    finally:
        trainer.close()
    return {"losses": losses, "tokens": trainer.ntokens_seen}


def main():
    if "OMPI_COMM_WORLD_SIZE" in os.environ:
        meshckpt.torch.init_process_group("gloo")
    titan_trainer.dist_utils.set_pg_timeouts = lambda **_: None  # it names a GPU
    titan_trainer.time = mock.Mock(wraps=titan_trainer.time, sleep=lambda _: None)
    for run in json.loads(sys.argv[1]):
        name = run.pop("name")
        try:
            result = train(**run)
        except meshckpt.Error as error:
            result = {"code": error.code, "error": str(error)}
        Path(f"{name}.{dist.get_rank()}.json").write_text(json.dumps(result))
        dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
