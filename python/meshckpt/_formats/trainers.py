"""What trainers put around a DCP folder, and within it. The result has the keys of the state that they saved."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from .._errors import Error
from .._objects.flat_optimizer import is_flat_optimizer, nested
from .._objects.values import SCALARS, Packed, pack
from . import megatron, torch_save
from .contents import Contents, Files, Skipped, Unread, damaged
from .dcp_metadata import dcp_tree, described_tree, load_metadata
from .leaf_lists import read_json

_PLAIN_FILES = ("meta.pt", "common.pt")
"""Lightning and older Megatrons keep there the keys of the state that are not sharded."""

_ACCELERATE_FOLDER = re.compile(r"(?:pytorch_(model)_fsdp|(optimizer))_(\d+)")
_ACCELERATE_FILE = re.compile(
    r"(custom_checkpoint|dl_state_dict|random_states|rng_state|scaler|scheduler)(_\d+)?\.(bin|pkl|pt|pth)"
)
_ACCELERATE_OBJECT = re.compile(r"(sampler|training_args)(_\d+)?\.bin")
"""These are pickled whole, with whatever the program has put in them."""


def dcp_contents(folder: Path, files: Files) -> Contents:
    if (folder / ".metadata").exists():
        tree = _with_plain_parts(folder, files)
    elif (folder / "pytorch_model_fsdp_0").is_dir():
        tree = _accelerate_tree(folder, files)
    else:
        tree = dcp_tree(folder, files)
    if isinstance(tree, dict) and "train_state" in tree and is_flat_optimizer(tree.get("optimizer")):
        tree = _with_torchtitans_model(tree)
    return Contents(_with_nested_optimizers(tree, {}), is_flattened=True)


def _with_plain_parts(folder: Path, files: Files) -> Any:
    metadata = load_metadata(folder, files)
    tree = described_tree(metadata, folder, files)
    parts = [torch_save.load(files, files.add(folder / it)) for it in _PLAIN_FILES if (folder / it).is_file()]
    if megatron.COMMON_STATE in metadata["state_dict_metadata"] or (folder / "common.pt").is_file():
        tree, *parts = *megatron.parts_of(tree, metadata), *parts
    for part in parts:
        _merge(tree, part, folder)
    return tree


def _merge(tree: Any, part: Any, folder: Path) -> None:
    if not isinstance(tree, dict) or not isinstance(part, dict):
        raise damaged("a part of its state is no dict", folder)
    for key, item in part.items():
        if key not in tree:
            tree[key] = item
        elif isinstance(tree[key], dict) and isinstance(item, dict) and tree[key].keys().isdisjoint(item):
            tree[key] = tree[key] | item
        else:
            raise Error("unsupported", f"two parts of its state have the key {key!a}", str(folder))


def _accelerate_tree(folder: Path, files: Files) -> dict[str, Any]:
    """What `save_state` writes under FSDP, also within the Hugging Face Trainer. A file gives the key of its stem."""
    tree: dict[str, Any] = {}
    for path in sorted(folder.iterdir()):
        if match := _ACCELERATE_FOLDER.fullmatch(path.name):
            key, number = match[1] or match[2], match[3]
            within = dcp_tree(path, files)
            if list(within) != [key]:
                raise damaged(f'it should hold "{key}" and nothing else', path)
            _merge(tree, {key if number == "0" else f"{key}_{number}": within[key]}, folder)
        elif _ACCELERATE_FILE.fullmatch(path.name):
            _merge(tree, {path.stem: torch_save.load(files, files.add(path))}, folder)
        elif _ACCELERATE_OBJECT.fullmatch(path.name):
            tree[path.stem] = Skipped()
        elif path.name == "trainer_state.json":  # as one value, since its log grows with the run
            tree[path.stem] = Packed(pack(read_json(path, files), path.stem))
    return tree


def _with_torchtitans_model(tree: dict[str, Any]) -> dict[str, Any]:
    """Its manager has the model under "model", but saves the model's keys at the top."""
    model = {key: it for key, it in tree.items() if isinstance(it, Unread) or "." in str(key)}
    if "model" in tree or not model:
        return tree
    return {"model": model, **{key: it for key, it in tree.items() if key not in model}}


def _with_nested_optimizers(tree: Any, done: dict[int, Any]) -> Any:
    """`done` has the result for each dict by its id, since a pickle can refer to one many times."""
    if type(tree) is not dict:
        return tree
    if id(tree) not in done:
        done[id(tree)] = tree
        if is_flat_optimizer(tree):
            done[id(tree)] = _with_joined_groups(nested(tree))
        else:
            done[id(tree)] = {key: _with_nested_optimizers(it, done) for key, it in tree.items()}
    return done[id(tree)]


def _with_joined_groups(optimizer: dict[str, Any]) -> dict[str, Any]:
    """Parameters with the same plain settings are taken to have been in one group."""
    groups: dict[str | int, dict[str, Any]] = {}
    for position, group in enumerate(optimizer["param_groups"]):
        settings = {key: it for key, it in group.items() if key != "params"}
        items = (item for it in settings.values() for item in (it if type(it) in (list, tuple) else [it]))
        key = repr(settings) if all(type(it) in SCALARS for it in items) else position
        groups.setdefault(key, {**settings, "params": []})["params"] += group["params"]
    return {**optimizer, "param_groups": list(groups.values())}
