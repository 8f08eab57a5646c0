import dataclasses

import torch
from torch.distributed.tensor import DTensor, distribute_tensor

from checks import assert_same


def whole(tensor):
    """Collective for a DTensor."""
    return (tensor.full_tensor() if isinstance(tensor, DTensor) else tensor).detach().clone()


def bits(tensor):
    return whole(tensor).reshape(-1).clone(memory_format=torch.contiguous_format).view(torch.uint8)


def assert_same_tensors(actual, expected):
    assert sorted(actual) == sorted(expected)
    for name, tensor in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (tensor.dtype, tensor.shape), name
        assert torch.equal(bits(actual[name]), bits(tensor)), name


def snapshot(model, optimizer):
    """Full weights and optimizer slots by name, as torch itself gathers them."""
    tensors = {}
    for name, parameter in model.named_parameters():
        tensors[name] = whole(parameter)
        tensors |= {f"{name}:{key}": whole(slot) for key, slot in optimizer.state.get(parameter, {}).items()}
    return tensors


def group_settings(optimizer):
    return [{key: value for key, value in group.items() if key != "params"} for group in optimizer.param_groups]


def distributed(tensor, mesh, placements):
    """A DTensor of a copy of `tensor`, which all ranks have."""
    return distribute_tensor(tensor.to(mesh.device_type, copy=True), mesh, placements, src_data_rank=None)


def assert_same_tree(actual, expected):
    """As `checks.assert_same`, with tensors. Of a DTensor it compares the sharding and this rank's shard."""
    assert type(actual) is type(expected)
    if isinstance(expected, DTensor):
        assert (actual.placements, actual.shape) == (expected.placements, expected.shape)
        assert_same_tree(actual.to_local(), expected.to_local())
    elif isinstance(expected, torch.Tensor):
        assert_same_tensors({"it": actual}, {"it": expected})
    elif isinstance(expected, dict):
        assert_same_tree(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for one, other in zip(actual, expected, strict=True):
            assert_same_tree(one, other)
    elif dataclasses.is_dataclass(expected) and not isinstance(expected, type):
        assert_same_tree(vars(actual), vars(expected))
    else:
        assert_same(actual, expected)
