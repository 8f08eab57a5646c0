"""Holds the checkpoints of write_samples.cpp against the documents. Run it with `scripts/test format`."""

import math
import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from documented_reader import Checkpoint, dataset_path, enveloped_ranges, size_of

NUMPY_DTYPES = ["bool", "float16", "float32", "float64", "complex64", "complex128"]
NUMPY_DTYPES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
FP8_DTYPES = [f"float8_{kind}" for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu")]
NAMES = [
    "a",
    "a/b",
    "a//b",
    ".",
    "..",
    "x/../y",
    "/lead",
    "trail/",
    "%",
    "50%",
    " ",
    "重み/🙂",
    "n\0l",
    "d" + "/d" * 64,
]

TENSORS = {f"dtypes/{dtype}": (dtype, (70, 90)) for dtype in [*NUMPY_DTYPES, *FP8_DTYPES, "bfloat16"]}
TENSORS |= dict.fromkeys(NAMES, ("int16", (5,)))
TENSORS |= {f"stage{rank}": ("int32", (300, 100)) for rank in range(3)}
TENSORS |= {"scalar": ("float64", ()), "empty": ("float32", (0, 8))}


def expected_bytes(name):
    dtype, shape = TENSORS[name]
    width = 1 if dtype in FP8_DTYPES else 2 if dtype == "bfloat16" else np.dtype(dtype).itemsize
    numbers = 7 * np.arange(math.prod(shape) * width) + len(name.encode())
    return (numbers % (2 if dtype == "bool" else 251)).astype(np.uint8).tobytes()


@pytest.fixture(scope="module", params=["collective", "direct"])
def folder(request, tmp_path_factory):
    """A copy, since a checkpoint must not depend on where it was saved."""
    return shutil.copytree(Path(os.environ["MESHCKPT_SAMPLES"]) / request.param, tmp_path_factory.mktemp("x") / "copy")


@pytest.fixture
def file(folder):
    with h5py.File(folder / "state.h5") as opened:
        yield opened


def test_h5py_reads_every_dtype_and_name(file):
    for name, (dtype, shape) in TENSORS.items():
        dataset = file[dataset_path(name, TENSORS)]
        assert (dataset.shape, dataset.chunks) == (shape, None), name
        if dtype != "bfloat16":
            assert dataset.dtype == ("uint8" if dtype in FP8_DTYPES else dtype), name
            assert dataset[()].tobytes() == expected_bytes(name), name
        if dtype in FP8_DTYPES:
            assert dataset.attrs["dtype"] in (dtype, dtype.encode())


def test_h5py_reads_bfloat16_as_float32(file):
    widened = (np.frombuffer(expected_bytes("dtypes/bfloat16"), np.uint16).astype(np.uint32) << 16).view(np.float32)
    np.testing.assert_array_equal(file["state/dtypes/bfloat16"][()].ravel(), widened, strict=True)
    assert file["state/narrowed"][()].tolist() == [1.5, 3.140625]


def test_part_files_are_reached_by_relative_links(file):
    links = [file.get(f"state/stage{rank}", getlink=True) for rank in range(3)]
    assert sorted(link.filename for link in links) == ["part-0001.h5", "part-0002.h5", "part-0003.h5"]


def test_the_index_leads_to_verified_tensors(folder):
    checkpoint = Checkpoint(folder)
    listed = {tensor["name"]: tensor for tensor in checkpoint.listed}
    assert list(listed) == sorted([*TENSORS, "narrowed"], key=str.encode)
    for name, (dtype, shape) in TENSORS.items():
        assert (listed[name]["dtype"], tuple(listed[name]["shape"])) == (dtype, shape)
        assert listed[name]["dataset"] == dataset_path(name, TENSORS)
        assert checkpoint.tensors[name] == expected_bytes(name), name
    assert (listed["narrowed"]["original_dtype"], listed["narrowed"]["annotations"]) == ("float32", {"k": "v"})
    assert (listed["empty"]["file"], listed["empty"]["offset"]) == (0, 0)


def test_the_manifest_leads_to_verified_values_and_state(folder):
    checkpoint = Checkpoint(folder)
    expected = {"step": 100, "ranks": 3, "metrics": {"loss": 2.5, "best": "-inf"}, "attributes": {"commit": "4f1c"}}
    assert {key: checkpoint.manifest[key] for key in expected} == expected
    assert list(checkpoint.blobs.items()) == [
        *[(("input", "feed", feed), b"f") for feed in range(2)],
        *[(("rng", "per_rank", rank), b"r" * rank) for rank in range(3)],
        (("tree", "value", 0), {"all": [None, False, True, 0, -256, 0.1, "é", b"\0"], 7: (2**128,)}),
    ]


def test_every_byte_is_checksummed_or_zero(folder, file):
    checkpoint = Checkpoint(folder)
    for number, content in enumerate(checkpoint.files):
        assert content[2048:2068] == b"meshckpt checkpoint\n"
        ranges = enveloped_ranges(content)
        ranges += [(each["offset"], size_of(each)) for each in checkpoint.listed if each["file"] == number]
        if number == 0:
            ranges += [
                (own.id.get_offset(), own.nbytes) for own in (file["meshckpt/blobs"], file["meshckpt/checksums"])
            ]
        rest = np.frombuffer(content, np.uint8).copy()
        for offset, length in ranges:
            rest[offset : offset + length] = 0
        assert not rest.any()
