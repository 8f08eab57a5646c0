"""A tiny GPT of Megatron-Core on CPUs. It does not import meshckpt."""

import argparse
import dataclasses
import random
import signal
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torch.distributed as dist
from megatron.core import parallel_state
from megatron.core.dist_checkpointing import ShardedObject, ShardedTensor
from megatron.core.dist_checkpointing.dict_utils import nested_values
from megatron.core.dist_checkpointing.mapping import apply_factories, is_main_replica
from megatron.core.enums import ModelType
from megatron.core.models.gpt import GPTModel
from megatron.core.models.gpt.gpt_layer_specs import get_gpt_layer_local_spec
from megatron.core.optimizer import OptimizerConfig
from megatron.core.optimizer.optimizer import FP32Optimizer
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
from megatron.core.rerun_state_machine import RerunMode
from megatron.core.transformer import TransformerConfig
from megatron.core.transformer.enums import AttnBackend

HAS_FLATTENED_RANGES = hasattr(ShardedTensor, "from_rank_offsets_flat")


def stand_in_for_cuda():
    return mock.patch.multiple(torch.cuda, synchronize=lambda: None, current_device=lambda: "cpu")


def new_job(seed, lr=0.01, vocab_size=30):
    """This rank's part of a model, its optimizer and its scheduler. By default all ranks are tensor-parallel."""
    if not parallel_state.model_parallel_is_initialized():
        parallel_state.initialize_model_parallel(dist.get_world_size())
    torch.manual_seed(seed)
    config = TransformerConfig(
        num_layers=2,
        hidden_size=12,
        num_attention_heads=6,
        gated_linear_unit=True,
        use_cpu_initialization=True,
        tensor_model_parallel_size=parallel_state.get_tensor_model_parallel_world_size(),
        pipeline_model_parallel_size=parallel_state.get_pipeline_model_parallel_world_size(),
        pipeline_dtype=torch.float32,
    )
    stage = {
        "pre_process": parallel_state.is_pipeline_first_stage(),
        "post_process": parallel_state.is_pipeline_last_stage(),
    }
    model = GPTModel(config, get_gpt_layer_local_spec(), vocab_size, max_sequence_length=5, **stage)
    group = {"params": model.parameters(), "wd_mult": 1.0, "lr_mult": 1.0}
    group |= {"is_expert_parallel": False, "is_decoupled_lr": False}  # by these, Megatron tells loaded groups apart
    with mock.patch("torch.tensor"):  # it would put the loss scale on a GPU
        optimizer = FP32Optimizer(torch.optim.AdamW([group], lr), OptimizerConfig(), lambda *_: None)
    return model, optimizer, OptimizerParamScheduler(optimizer, 0, lr, 0, 2, 20, "cosine", 0.1, 0.1, 20, "constant")


def take_step(model, optimizer):
    """There is no forward pass on CPUs. These gradients are equal wherever the parameters are."""
    for parameter in model.parameters():
        parameter.grad = parameter.detach().sin() + 0.1
    optimizer.optimizer.step()


def sharded_state(model, optimizer):
    state = {"model": model.sharded_state_dict()}
    state["optimizer"] = optimizer.sharded_state_dict(state)
    apply_factories(state)
    return state


def shards_in(state):
    """Each as its key, the shape of the whole, its offset, and its data with all the dimensions of the whole."""
    return [
        (it.key, it.global_shape, it.global_offset, it.data.detach()[(None,) * it.prepend_axis_num])
        for it in nested_values(state)
        if isinstance(it, ShardedTensor)
    ]


def whole_tensors(state):
    by_rank = [None] * dist.get_world_size()
    dist.all_gather_object(by_rank, shards_in(state))
    tensors = {}
    for key, shape, offset, data in (shard for shards in by_rank for shard in shards):
        box = tuple(slice(start, start + size) for start, size in zip(offset, data.shape, strict=True))
        tensors.setdefault(key, torch.full(shape, torch.nan))[box] = data
    return tensors


def as_flattened_ranges(shards):
    """As the distributed optimizer cuts slots, without regard to rows: each of two ranks has a range of every shard."""
    by_rank, ranges = [None, None], []
    dist.all_gather_object(by_rank, list(nested_values(shards)))
    for shard in (it for it in (*by_rank[0], *by_rank[1]) if is_main_replica(it.replica_id)):
        flat, cut = shard.data.flatten(), shard.data.numel() // 3 + 1
        mine = (slice(0, cut), slice(cut, len(flat)))[dist.get_rank()]
        ranges.append(dataclasses.replace(shard, data=flat[mine], flattened_range=mine))
    return ranges


def loop_state(step, scheduler):
    """What Megatron's training loop saves beside the model and the optimizer."""
    rank = dist.get_rank()
    generators = {
        "random_rng_state": random.Random(rank).getstate(),
        "np_rng_state": np.random.RandomState(rank).get_state(),
        "torch_rng_state": torch.Generator().manual_seed(rank).get_state(),
    }
    return {
        "args": argparse.Namespace(
            params_dtype=torch.bfloat16,
            model_type=ModelType.encoder_or_decoder,
            attention_backend=AttnBackend.auto,
            exit_signal=signal.SIGTERM,
            data_path=[Path("data/train")],
        ),
        "iteration": step,
        "opt_param_scheduler": scheduler.state_dict(),
        "rerun_state_machine": {"mode": RerunMode.DISABLED},
        "rng_state": ShardedObject("rng_state", [generators], (1, dist.get_world_size()), (0, rank)),
    }
