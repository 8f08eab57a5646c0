"""Checks the checkpoint that the example wrote, bit for bit, against the same changes made with NumPy."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

PADDED_VOCABULARY = 50304

Weights = NDArray[np.float32]


def adapted(name: str, stored: Weights) -> Iterator[tuple[str, Weights]]:
    """The tensors of the new model that come from one stored tensor."""
    if name == "wte.weight":
        padded = np.pad(stored, ((0, PADDED_VOCABULARY - len(stored)), (0, 0)))
        yield "embed.weight", padded
        yield "lm_head.weight", padded
    elif name == "wpe.weight":
        yield "positions.weight", stored
    elif not name.startswith("h."):
        yield name, stored
    elif ".c_attn." in name:
        for part, values in zip("qkv", np.split(stored, 3, axis=-1), strict=True):
            yield "layers" + name[1:].replace("c_attn", part), values.T
    elif not name.endswith(".attn.bias"):
        yield "layers" + name[1:], stored.T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("safetensors", type=Path)
    parser.add_argument("checkpoint", type=Path)
    arguments = parser.parse_args()

    expected = dict(pair for item in load_file(arguments.safetensors).items() for pair in adapted(*item))
    with h5py.File(arguments.checkpoint / "state.h5") as file:
        state = file["state"]
        wrong = set(state) ^ set(expected)
        for name in set(state) & set(expected):
            if not np.array_equal(state[name][...].view(np.uint32), expected[name].view(np.uint32)):
                wrong.add(name)
    if wrong:
        sys.exit(f"these tensors differ from NumPy's: {', '.join(sorted(wrong))}")
    print(f"all {len(expected)} tensors equal NumPy's")


if __name__ == "__main__":
    main()
