"""A small transformer, trained with FSDP2 and tensor parallelism or as pipeline stages. Its sizes divide unevenly."""

import torch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, ScheduleGPipe
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional

import meshckpt

VOCABULARY, WIDTH, HEAD, HIDDEN, LAYERS = 13, 16, 4, 14, 3


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.out = (nn.Linear(WIDTH, WIDTH, bias=False) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, HIDDEN), nn.Linear(HIDDEN, WIDTH)

    def forward(self, x):
        q, k, v = (it(self.norm(x)).unflatten(-1, (-1, HEAD)).transpose(1, 2) for it in (self.q, self.k, self.v))
        x = x + self.out(functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(x)))


class Transformer(nn.Module):
    def __init__(self, seed):
        super().__init__()
        torch.manual_seed(seed)
        self.embed = nn.Embedding(VOCABULARY, WIDTH)
        self.layers = nn.ModuleDict({str(index): Block() for index in range(LAYERS)})
        self.head = nn.Linear(WIDTH, VOCABULARY)
        self.never_used = nn.Parameter(torch.randn(5, 3))

    def forward(self, x):
        x = self.embed(x) if self.embed else x
        for layer in self.layers.values():
            x = layer(x)
        return self.head(x).clone() if self.head else x


def loss_of(logits, tokens):
    return functional.cross_entropy(logits.flatten(0, 1), tokens.roll(-1, 1).flatten())


def training_state(model):
    matrices, rest = ([it for it in model.parameters() if (it.ndim > 1) == wanted] for wanted in (True, False))
    optimizer = torch.optim.AdamW([{"params": matrices}, {"params": rest, "weight_decay": 0.0}], lr=0.02)
    return {
        "model": model,
        "optim": optimizer,
        "schedule": torch.optim.lr_scheduler.MultiStepLR(optimizer, [2, 4], 0.5),
    }


def finish_step(state):
    state["optim"].step()
    state["optim"].zero_grad()
    state["schedule"].step()


class ShardedJob:
    def __init__(self, seed, data, tensor, device="cpu"):
        self.device = device
        mesh = init_device_mesh(device, (data, tensor), mesh_dim_names=("data", "tensor"))
        model = Transformer(seed).to(device)
        for layer in model.layers.values():
            if tensor > 1:
                plan = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
                parallelize_module(layer, mesh["tensor"], plan | {"out": RowwiseParallel(), "down": RowwiseParallel()})
            fully_shard(layer, mesh=mesh["data"])
        fully_shard(model, mesh=mesh["data"])
        feed = mesh["data"].get_local_rank()
        self.input = torch.Generator().manual_seed(100 * seed + feed)
        self.state = training_state(model) | {"input": meshckpt.Feed(feed, self.input)}

    def step(self):
        tokens = torch.randint(VOCABULARY, (2, 6), generator=self.input).to(self.device)
        loss = loss_of(self.state["model"](tokens), tokens)
        loss.backward()
        finish_step(self.state)
        return loss.item()


class PipelineJob:
    """This rank's stage. Every stage's optimizer has a `state[0]`, and they differ."""

    def __init__(self, seed, layers_by_stage, group=None):
        index, count = torch.distributed.get_rank(group), len(layers_by_stage)
        self.first, self.last = index == 0, index == count - 1
        model = Transformer(seed)
        model.layers = nn.ModuleDict({str(it): model.layers[str(it)] for it in layers_by_stage[index]})
        if not self.first:
            model.embed = None
        if not self.last:
            model.head = model.never_used = None
        self.state = training_state(model)
        stage = PipelineStage(model, index, count, torch.device("cpu"), group=group)
        self.schedule = ScheduleGPipe(stage, n_microbatches=4, loss_fn=loss_of)

    def step(self, number):
        """The last stage returns the losses."""
        tokens = torch.randint(VOCABULARY, (4, 6), generator=torch.Generator().manual_seed(number))
        losses = []
        self.schedule.step(*[tokens] * self.first, **({"target": tokens, "losses": losses} if self.last else {}))
        finish_step(self.state)
        return [it.item() for it in losses]
