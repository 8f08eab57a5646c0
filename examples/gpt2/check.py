"""Checks, without meshckpt, that a checkpoint holds exactly the tensors of a safetensors model, bit for bit."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
from safetensors import safe_open


def original_tensors(model: Path) -> Iterator[tuple[str, Any]]:
    for path in sorted(model.glob("*.safetensors")):
        with safe_open(path, framework="numpy") as file:
            for name in file.keys():  # noqa: SIM118  # it is not a mapping
                yield name, file.get_tensor(name)


def dataset_names(group: Any, prefix: str = "") -> Iterator[str]:
    for name, item in group.items():
        if isinstance(item, h5py.Group):
            yield from dataset_names(item, f"{prefix}{name}/")
        else:
            yield prefix + name


def same_bits(a: Any, b: Any) -> bool:
    return (a.dtype, a.shape, a.tobytes()) == (b.dtype, b.shape, b.tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a folder with safetensors files")
    parser.add_argument("checkpoint", type=Path)
    arguments = parser.parse_args()

    problems = []
    compared = set()
    with h5py.File(arguments.checkpoint / "state.h5") as file:
        stored = set(dataset_names(file["state"]))
        for name, original in original_tensors(arguments.model):
            compared.add(name)
            if name not in stored:
                problems.append(f"{name} is not in the checkpoint")
            elif not same_bits(file["state"][name][()], original):
                problems.append(f"{name} differs")
    if not compared:
        sys.exit(f"{arguments.model} holds no safetensors tensors")
    problems += [f"{name} is not in the model" for name in sorted(stored - compared)]
    if problems:
        sys.exit("\n".join(problems))
    print(f"h5py and safetensors find all {len(compared)} tensors equal, bit for bit")


if __name__ == "__main__":
    main()
