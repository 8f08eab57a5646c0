"""Files from torch.save."""

import argparse
import collections
import json
import random
import zipfile

import numpy as np
import pytest
import torch
import transformers

import meshckpt
from checks import Holder, assert_same, fails
from commands import run_command
from torch_checks import assert_same_tensors, assert_same_tree, group_settings, snapshot
from transformer import VOCABULARY, Transformer, finish_step, loss_of, training_state

DTYPES = ["bool", "uint8", "uint16", "int32", "int64", "bfloat16", "float16", "float64", "complex128", "float8_e4m3fn"]
FORMATS = [{}, {"_use_new_zipfile_serialization": False}, {"pickle_protocol": 5}]


def train(state, steps):
    losses = []
    for step in steps:
        tokens = torch.randint(VOCABULARY, (2, 6), generator=torch.Generator().manual_seed(step))
        losses.append((loss := loss_of(state["model"](tokens), tokens)).item())
        loss.backward()
        finish_step(state)
    return losses


def state_dicts(state):
    return {key: it.state_dict() for key, it in state.items()}


@pytest.mark.parametrize("options", FORMATS)
@pytest.mark.parametrize("imported", [False, True])
def test_a_run_resumes_with_the_losses_of_an_undisturbed_one(tmp_path, options, imported):
    state, path = training_state(Transformer(0)), tmp_path / "old.pt"
    train(state, range(3))
    torch.save(state_dicts(state) | {"epoch": 3}, path, **options)
    if imported:
        run_command("import", path, path := tmp_path / "new")
    fresh = training_state(Transformer(1)) | {"epoch": 0}
    meshckpt.restore(path, fresh)
    assert fresh["epoch"] == 3
    assert_same(group_settings(fresh["optim"]), group_settings(state["optim"]))
    assert_same_tensors(snapshot(fresh["model"], fresh["optim"]), snapshot(state["model"], state["optim"]))
    assert train(fresh, range(3, 6)) == train(state, range(3, 6))


@pytest.mark.parametrize(
    "make",
    [
        lambda model: torch.optim.Adam(model.named_parameters()),
        lambda model: torch.optim.Adam(model.parameters(), lr=torch.tensor(0.25)),
        lambda model: torch.optim.SGD(model.parameters()),
        lambda model: torch.optim.LBFGS(model.parameters(), max_iter=3),
    ],
)
def test_optimizers_come_back_with_all_their_slots_and_settings(tmp_path, make):
    model = torch.nn.Linear(3, 2)
    optimizer = make(model)

    def closure():
        optimizer.zero_grad()
        (loss := model(torch.ones(3)).pow(4).sum()).backward()
        return loss.detach()

    optimizer.step(closure)
    torch.save({"model": model.state_dict(), "optim": optimizer.state_dict()}, tmp_path / "old.pt")
    fresh = make(model)
    meshckpt.restore(tmp_path / "old.pt", {"model": model, "optim": fresh})
    assert_same_tree(*(sorted(group_settings(it)[0].items()) for it in (fresh, optimizer)))
    for parameter in model.parameters():
        assert_same_tree(*(sorted(it.state[parameter].items()) for it in (fresh, optimizer)))


@pytest.mark.parametrize("options", FORMATS[:2])
def test_any_view_of_a_storage_is_read_in_any_part(tmp_path, options):
    base = torch.arange(2400 * 1100, dtype=torch.float32).view(2400, 1100)
    views = {
        "turned": base.t(),
        "column": base[:, 7],
        "far apart": base.view(100, -1)[:, 5:8],
        "stepped": base[3::2, 1::3],
        "expanded": base[5, :4].expand(3, 4),
        "channels last": base.view(-1)[:120].view(2, 3, 4, 5).permute(0, 3, 1, 2),
        "scalar": base[4, 4],
        "empty": base[:0],
        "parameter": torch.nn.Parameter(base[:2]),
    }
    torch.save(views, tmp_path / "views.pt", **options)
    assert_same_tensors(meshckpt.read_tree(tmp_path / "views.pt", library="torch"), views)
    assert_same(meshckpt.open(tmp_path / "views.pt")["turned"][900:903, 2000:], base.t()[900:903, 2000:].numpy().copy())


def test_all_dtypes_keep_their_bits(tmp_path):
    tensors = {name: (torch.arange(6) % 3).to(getattr(torch, name)) for name in DTYPES}
    torch.save(tensors, tmp_path / "old.pt")
    assert_same_tensors(meshckpt.read_tree(tmp_path / "old.pt", library="torch"), tensors)


@pytest.mark.parametrize("options", FORMATS)
def test_plain_values_and_random_states_come_back_as_they_were(tmp_path, options):
    state = {
        "python": random.Random(1).getstate(),
        "numpy": np.random.RandomState(2).get_state(),
        "generator": np.random.default_rng(3).bit_generator.state,
        "torch": torch.Generator().manual_seed(4).get_state(),
        "best": (float("inf"), None, np.float32(0.5), 1j, b"\xff", "größe", {1, 2}, range(3), 2**100),
        "milestones": collections.Counter([30, 80, 80]),
        "history": collections.deque([1.0, 2.0], maxlen=5),
        "settings": [torch.bfloat16, torch.device("cuda:1"), tmp_path, collections.defaultdict(list, a=[1])],
        "args": argparse.Namespace(lr=0.1, layers=[1, 2]),
        "fortran": np.asfortranarray(np.arange(6, dtype=">i4").reshape(2, 3)),
        (1, 2): torch.ones(2),
    }
    torch.save({"held": state}, tmp_path / "old.pt", **options)
    meshckpt.restore(tmp_path / "old.pt", {"held": (holder := Holder({}))})
    assert_same_tree(holder.state, state | {"fortran": np.arange(6, dtype="i4").reshape(2, 3)})


def test_a_lone_tensor_is_named_as_in_a_checkpoint(tmp_path):
    torch.save(torch.arange(3), tmp_path / "old.pt")
    meshckpt.restore(tmp_path / "old.pt", lone := torch.zeros(3, dtype=torch.int64))
    assert lone.tolist() == [0, 1, 2]


def test_import_lists_what_it_cannot_keep(tmp_path):
    state = {"dense": torch.ones(2), "sparse": torch.eye(2).to_sparse(), "meta": torch.ones(2, device="meta")}
    torch.save(state | {"more": {"objects": np.array([None]), "kept": 1}}, tmp_path / "old.pt")
    report = json.loads(run_command("import", tmp_path / "old.pt", tmp_path / "new", "--json"))
    assert report["left_out"] == ["meta", "more/objects", "sparse"]
    assert list(meshckpt.open(tmp_path / "new")) == ["dense", "more/kept"]


def test_the_shards_of_a_hugging_face_folder_load_as_a_pretrained_model(tmp_path):
    config = transformers.LlamaConfig(
        vocab_size=9, hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=2
    )
    weights = transformers.LlamaForCausalLM(config).state_dict()
    shard_of = {key: f"pytorch_model-0000{1 + index % 2}-of-00002.bin" for index, key in enumerate(weights)}
    for shard in set(shard_of.values()):
        torch.save({key: it for key, it in weights.items() if shard_of[key] == shard}, tmp_path / shard)
    index = tmp_path / "pytorch_model.bin.index.json"
    index.write_text(json.dumps({"weight_map": shard_of}), encoding="utf-8-sig")
    meshckpt.torch.load_pretrained(fresh := transformers.LlamaForCausalLM(config), tmp_path)
    assert_same_tensors(fresh.state_dict(), weights)

    for weight_map, phrase in [
        (shard_of | {"more": shard}, "holds 'more', but it does not"),
        (shard_of | {"more": "lost.bin"}, "is missing"),
        ({"more": "../elsewhere.bin"}, "not within its folder"),
    ]:
        index.write_text(json.dumps({"weight_map": weight_map}))
        with fails("corrupt", phrase):
            meshckpt.open(tmp_path)


@pytest.mark.parametrize("options", FORMATS[:2])
def test_a_file_that_is_cut_short_says_so(tmp_path, options):
    torch.save({"w": torch.ones(1000)}, path := tmp_path / "old.pt", **options)
    path.write_bytes(path.read_bytes()[:3000])
    with fails("corrupt", "old.pt", "cut short"):
        meshckpt.open(path)


def test_files_that_cannot_be_read_in_place_name_the_cause(tmp_path):
    torch.save({"w": torch.ones(2)}, tmp_path / "old.pt")
    with zipfile.ZipFile(tmp_path / "old.pt") as old, zipfile.ZipFile(tmp_path / "small.pt", "w") as new:
        for name in old.namelist():
            new.writestr(name, old.read(name), zipfile.ZIP_DEFLATED)
    torch.save(torch.nn.Linear(2, 2), tmp_path / "module.pt")
    torch.save({1: torch.ones(1), "1": torch.ones(1)}, tmp_path / "twice.pt")
    torch.save(torch.ones(1, dtype=torch.complex64).conj(), tmp_path / "lazy.pt")
    causes = {"small": "compressed", "module": "torch.nn.modules.linear.Linear", "twice": "named '1'", "lazy": "conj"}
    for name, cause in causes.items():
        with fails("unsupported", f"{name}.pt", cause):
            meshckpt.open(tmp_path / f"{name}.pt")


def test_a_folder_stands_for_its_only_checkpoint(tmp_path):
    torch.save({"w": torch.ones(2), "version": torch.__version__}, tmp_path / "ckpt.pt")
    assert_same(meshckpt.open(tmp_path)["version"], str(torch.__version__))
    torch.save({}, tmp_path / "epoch_1.pt")
    with fails("unsupported", "give the path of one file"):
        meshckpt.open(tmp_path)


def test_a_group_without_parameters_keeps_its_settings(tmp_path):
    model = torch.nn.Linear(3, 2)
    saved, fresh = (torch.optim.Adam([{"params": model.parameters()}, {"params": [], "lr": lr}]) for lr in (0.5, 0.1))
    torch.save({"model": model.state_dict(), "optim": saved.state_dict()}, tmp_path / "old.pt")
    meshckpt.restore(tmp_path / "old.pt", {"model": model, "optim": fresh})
    assert fresh.param_groups[1] == saved.param_groups[1]
