"""Nothing in a file is executed, and no file does worse than raise an Error.

MESHCKPT_FUZZ_RUNS sets how many damaged copies of each sample are read.
"""

import argparse
import io
import os
import pickle
import pickletools
import random
import zipfile

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.filesystem import SerializationFormat

import meshckpt
from checks import fails
from meshckpt._formats.pickle_names import NAMES

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

RUNS = int(os.environ.get("MESHCKPT_FUZZ_RUNS", "150"))


def zipped(path, data, storages=()):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in [("old/data.pkl", data), *storages]:
            archive.writestr(name, content)
    return path


def sample_state():
    model = torch.nn.Linear(3, 2)
    model(torch.ones(3)).sum().backward()
    (optimizer := torch.optim.Adam(model.parameters())).step()
    more = (np.arange(3), np.float32(1), {1}, argparse.Namespace(a=b"b"), torch.float16, io.BytesIO(b"c"), range(2))
    return {"model": model.state_dict(), "optim": optimizer.state_dict(), "turned": model.weight.t(), "more": more}


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_name_that_is_not_allowed_is_named_and_not_called(tmp_path, protocol):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"it": MakesAFolder()}, tmp_path / "old.pt", pickle_protocol=protocol)
    dcp.save({"it": MakesAFolder()}, checkpoint_id=tmp_path / "value", no_dist=True)
    (tmp_path / "listing").mkdir()
    (tmp_path / "listing" / ".metadata").write_bytes(pickle.dumps(MakesAFolder(), protocol))
    for name in ("old.pt", "value", "listing"):
        with fails("unsupported", "'posix.mkdir'", "not on the list of allowed names"):
            meshckpt.open(tmp_path / name)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (b"]q\x00h\x00a.", "contains itself"),
        (b"]" + b"q\x00h\x00\x86" * 100 + b".", "repeats itself"),
        (b"})" + b"q\x00h\x00\x86" * 100 + b"Ns.", "a key in its pickle"),
        (b"})" + b"\x85" * 100_000 + b"Ns.", "a key in its pickle"),
        (b"\x8e" + (2**60).to_bytes(8, "little"), "cut short"),
        (b"c__builtin__\nbytearray\n\x8a\x06\x00\x00\x00\x00\x00\x01\x85R.", "in place of a str"),
        (b"ctorch\nSize\n}b.", "sets the state"),
        (b"\x82\x01.", "unknown instruction"),
    ],
    ids=["circle", "doubling", "wide key", "deep key", "huge bytes", "huge bytearray", "attributes", "extension"],
)
def test_a_small_pickle_cannot_take_much_memory_or_time(tmp_path, data, phrase):
    with fails("corrupt", phrase):
        meshckpt.open(zipped(tmp_path / "old.pt", b"\x80\x02" + data))


def test_a_tensor_cannot_reach_outside_its_storage(tmp_path):
    torch.save(torch.ones(5), tmp_path / "old.pt")
    with zipfile.ZipFile(tmp_path / "old.pt") as archive:
        data = archive.read("old/data.pkl")
    with fails("corrupt", "needs 24 bytes of a storage that has 20"):
        meshckpt.open(zipped(tmp_path / "a.pt", data.replace(b"K\x05\x85", b"K\x06\x85"), [("old/data/0", bytes(20))]))
    with fails("corrupt", "has 16 bytes, but its pickle says 20"):
        meshckpt.open(zipped(tmp_path / "b.pt", data, [("old/data/0", bytes(16))]))


def with_changed_bytes(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data))
        data[at : at + chance.choice([0, 1, 1, 1, 8])] = chance.choice([b"", b"\0", b"\xff" * 4, chance.randbytes(1)])
    return bytes(data)


def with_changed_instructions(data, chance):
    starts = [at for _, _, at in pickletools.genops(data)]
    steps = [data[a:b] for a, b in zip(starts, [*starts[1:], len(data)], strict=True)]
    module, _, name = chance.choice(sorted(NAMES)).rpartition(".")
    at = chance.randrange(len(steps))
    new = [f"c{module}\n{name}\n".encode(), b"J\xff\xff\xff\x7f", b"J\xff\xff\xff\xff", b"", *chance.sample(steps, 4)]
    return b"".join([*steps[:at], chance.choice(new), *steps[at + 1 :]])


def is_refused(path):
    try:
        for entry in meshckpt.open(path).values():
            if isinstance(entry, meshckpt.StoredTensor):
                entry[(slice(3),) * entry.ndim]
    except meshckpt.Error as error:
        if error.code in ("corrupt", "unsupported") or error.cause.startswith("not a checkpoint"):
            return True
        raise
    return False


@pytest.mark.parametrize("sample", ["zip", "row", "pickle", "metadata", "metadata pickle", "chunks", "safetensors"])
def test_damaged_files_are_read_or_refused(tmp_path, sample):
    path = file = tmp_path / "old"
    if sample in ("zip", "row", "pickle"):
        torch.save(sample_state(), path, _use_new_zipfile_serialization=sample != "row")
    else:
        kind = SerializationFormat("safetensors" if sample == "safetensors" else "torch_save")
        state = {"w": torch.ones(2, 3), "n": {"a": [torch.ones(1), 2]}}
        dcp.save(state, storage_writer=dcp.FileSystemWriter(path, serialization_format=kind), no_dist=True)
        file = path / (".metadata" if sample.startswith("metadata") else "__0_0.distcp")
    assert not is_refused(path)
    data, storages = file.read_bytes(), []
    if sample == "pickle":
        with zipfile.ZipFile(file) as archive:
            (_, data), *storages = [(name, archive.read(name)) for name in archive.namelist()]
    refused, change = 0, with_changed_instructions if sample.endswith("pickle") else with_changed_bytes
    for seed in range(RUNS):
        changed = change(data, random.Random(seed))
        zipped(file, changed, storages) if storages else file.write_bytes(changed)
        refused += is_refused(path)
    assert refused > RUNS / 10
