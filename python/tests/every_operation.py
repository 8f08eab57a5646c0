"""What a user does with another library's checkpoint, in Python and with the command."""

import json

import numpy as np

import meshckpt
from checks import assert_same
from commands import run_command
from meshckpt import adapters


def check_every_operation(source, name, expected, scratch):
    """`source` has the matrix `expected` under `name`."""
    assert_same(meshckpt.open(source)[name][1:, 1], expected[1:, 1])

    state = {"turned": np.full_like(expected.T, 99, order="C")}
    turn = adapters.chain([adapters.transpose(name), adapters.rename(name, "turned")])
    meshckpt.restore(source, state, adapters=[turn], validation="contains_state")
    assert_same(state["turned"], expected.T)

    assert name in [it["name"] for it in json.loads(run_command("show", source, "--json"))["tensors"]]
    run_command("verify", source)
    run_command("import", source, scratch / "imported")
    assert_same(meshckpt.open(scratch / "imported")[name][...], expected)
    run_command("diff", source, scratch / "imported")
    run_command("export", source, scratch / "exported.safetensors")
    assert_same(meshckpt.open(scratch / "exported.safetensors")[name][...], expected)
