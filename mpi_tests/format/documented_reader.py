"""A verifying reader that follows docs/format.md and docs/values.md, and shares no code with the library."""

import io
import json
import math
import struct

import h5py
from xxhash import xxh3_64_intdigest as checksum

ENVELOPE_OFFSET = 2080


def words(data, offset, count):
    return struct.unpack_from(f"<{count}Q", data, offset)


def decode_value(stream):
    tag = stream.read(1)[0]
    if tag <= 2:
        return (None, False, True)[tag]
    if tag == 5:
        return struct.unpack("<d", stream.read(8))[0]
    (count,) = words(stream.read(8), 0, 1)
    if tag in (3, 4):
        return int.from_bytes(stream.read(count), "little") * (1 if tag == 3 else -1)
    if tag in (6, 7):
        return stream.read(count).decode() if tag == 6 else stream.read(count)
    if tag in (8, 9):
        return (list if tag == 8 else tuple)(decode_value(stream) for _ in range(count))
    assert tag == 10
    return {decode_value(stream): decode_value(stream) for _ in range(count)}


def unseal(data):
    assert (checksum(data[:-8]),) == words(data, len(data) - 8, 1)
    return json.loads(data[:-8])


def block_checksums(table):
    by_block = {}
    offset = 0
    while offset < len(table):
        (count,) = words(table, offset, 1)
        end = offset + 8 + 16 * count
        if count > 0:
            pairs = words(table, offset + 8, 2 * count)
            assert (checksum(table[offset:end]),) == words(table, end, 1)
            assert not by_block.keys() & set(pairs[::2])
            by_block.update(zip(pairs[::2], pairs[1::2], strict=True))
            end += 8
        offset = end
    return by_block


def enveloped_ranges(content):
    """Verifies a file's envelope, and returns the (offset, length) of what it covers, itself included."""
    size, count = words(content, ENVELOPE_OFFSET, 2)
    end = ENVELOPE_OFFSET + 16 + 24 * count
    assert size == len(content)
    assert (checksum(content[ENVELOPE_OFFSET:end]),) == words(content, end, 1)
    ranges = [(ENVELOPE_OFFSET, end + 8 - ENVELOPE_OFFSET)]
    for offset, length, expected in struct.iter_unpack("<3Q", content[ENVELOPE_OFFSET + 16 : end]):
        assert checksum(content[offset : offset + length]) == expected
        ranges.append((offset, length))
    return ranges


def dataset_path(name, names):
    parts = name.split("/")
    awkward = {"", ".", ".."} & set(parts) or len(parts) > 64 or "\0" in name or name.startswith("%")
    if awkward or any(other.startswith(name + "/") for other in names):
        return "/state/%" + name.replace("%", "%25").replace("/", "%2F").replace("\0", "%00")
    return "/state/" + name


def listed_tensors(index):
    columns = index["tensors"]
    rows = zip(columns["name"], columns["type"], columns["file"], columns["offset"], strict=True)
    return [
        {
            **index["types"][number],
            "name": name,
            "file": file,
            "offset": offset,
            "dataset": index["datasets"].get(name, "/state/" + name),
            "annotations": index["annotations"].get(name, {}),
        }
        for name, number, file, offset in rows
    ]


def size_of(tensor):
    return math.prod(tensor["shape"]) * tensor["element_bytes"]


class Checkpoint:
    def __init__(self, folder):
        with h5py.File(folder / "state.h5") as file:
            assert file["meshckpt"].attrs["format_version"] == 1
            own = {name: dataset[()].tobytes() for name, dataset in file["meshckpt"].items()}
        self.manifest = unseal(own["manifest"])
        self.index = unseal(own["index"])
        self.listed = listed_tensors(self.index)
        parts = [f"part-{number + 1:04}.h5" for number in range(len(self.manifest["part_bytes"]))]
        self.files = [(folder / name).read_bytes() for name in ["state.h5", *parts]]
        assert [len(content) for content in self.files[1:]] == self.manifest["part_bytes"]
        self.tensors = self._read_tensors(block_checksums(own["checksums"]))
        self.blobs = self._read_blobs(own["blobs"])

    def _read_tensors(self, expected):
        tensors = {}
        found = []
        block = self.index["block_bytes"]
        for tensor in self.listed:
            data = self.files[tensor["file"]][tensor["offset"] : tensor["offset"] + size_of(tensor)]
            found += [checksum(data[start : start + block]) for start in range(0, len(data), block)]
            tensors[tensor["name"]] = data
        assert dict(enumerate(found)) == expected
        return tensors

    def _read_blobs(self, dataset):
        blobs = {}
        for blob in self.manifest["blobs"]:
            data = dataset[blob["offset"] : blob["offset"] + blob["bytes"]]
            assert f"{checksum(data):016x}" == blob["checksum"]
            blobs[blob["name"], blob["kind"], blob["key"]] = (
                decode_value(io.BytesIO(data)) if blob["kind"] == "value" else data
            )
        return blobs
