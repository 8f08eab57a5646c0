"""What `torch.save` writes: a zip file with a pickle and its storages, or before torch 1.6 the same in a row.

A Hugging Face index names several such files.
"""

from __future__ import annotations

import io
import struct
import zipfile
import zlib
from pathlib import Path
from typing import Any

from .. import _core
from .._errors import Error
from . import pickles
from .contents import Contents, Files, damaged, reading, within
from .file_part import FilePart
from .leaf_lists import read_json
from .pickle_names import NAMES
from .torch_tensors import STORAGE_CLASSES, Storage, read_view, sizes

ZIP_START = b"PK\x03\x04"
_LOCAL_HEADER = struct.Struct("<4s22xHH")


def contents(path: Path, files: Files) -> Contents:
    return Contents(_shards(path, files) if ".bin.index." in path.name else load(files, files.add(path)))


class Tensors:
    read = staticmethod(read_view)


def load(files: Files, file: int, offset: int = 0, count: int | None = None) -> Any:
    """The object in a file, or in a part of one, with a `View` for each tensor."""
    with reading(files.path(file)):
        part = FilePart(files, file, offset, files.size(file) - offset if count is None else count)
        stream = io.BufferedReader(part)
        is_zip = stream.peek(len(ZIP_START)).startswith(ZIP_START)
        return _load_zip(part, stream) if is_zip else _load_row(part, stream)


class _Storages(dict[str, Storage]):
    """By their keys."""

    def __init__(self, file: int) -> None:
        self._file = file

    def identify(self, identity: Any) -> Storage:
        kind, of, key, _, elements, *view = identity
        if kind != "storage" or type(key) is not str or view not in ([], [None]):
            raise Error("unsupported", "it holds a pickled module or a view of a storage, as torch wrote before 0.4")
        dtype = STORAGE_CLASSES[of.name]
        return self.setdefault(key, Storage(dtype, sizes([elements])[0] * _core.dtype_width(dtype), self._file))


def _load_zip(part: FilePart, stream: io.BufferedReader[Any]) -> Any:
    try:
        members = {it.filename.partition("/")[2]: it for it in zipfile.ZipFile(stream).infolist()}
    except zipfile.BadZipFile as cause:
        raise damaged(f"it starts as a zip file, but is cut short or damaged ({cause})") from None

    def locate(name: str) -> zipfile.ZipInfo:
        """Goes to its first byte."""
        if name not in members:
            raise damaged(f"its zip file lacks {name!a}")
        member = members[name]
        if member.compress_type != zipfile.ZIP_STORED:
            raise Error("unsupported", "it was compressed after torch.save wrote it: load it, and save it again")
        part.require(member.header_offset, _LOCAL_HEADER.size)
        stream.seek(member.header_offset)
        start, name_bytes, extra_bytes = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
        if start != ZIP_START:
            raise damaged(f"{name!a} is not where its zip file says")
        part.require(stream.seek(name_bytes + extra_bytes, io.SEEK_CUR), member.file_size)
        return member

    if "constants.pkl" in members:
        raise Error("unsupported", "it is a TorchScript program: save its state_dict() with torch.save")
    if "byteorder" in members and stream.read(locate("byteorder").file_size) != b"little":
        raise Error("unsupported", "a big-endian machine wrote it")
    member = locate("data.pkl")
    data = stream.read(member.file_size)
    if member.CRC not in (0, zlib.crc32(data)):  # torch can be told to leave checksums out
        raise damaged("its pickle does not match its checksum")
    storages = _Storages(part.file)
    tree = pickles.load(io.BytesIO(data), len(data), NAMES, storages.identify)
    for key, storage in storages.items():
        if (stored := locate(f"data/{key}").file_size) != storage.nbytes:
            raise damaged(f"the storage {key!a} has {stored} bytes, but its pickle says {storage.nbytes}")
        storage.offset = part.offset + stream.tell()
    return tree


def _load_row(part: FilePart, stream: io.BufferedReader[Any]) -> Any:
    storages = _Storages(part.file)
    _, _, machine, tree, keys = (pickles.load(stream, part.size, NAMES, storages.identify) for _ in range(5))
    if machine["little_endian"] is not True:
        raise Error("unsupported", "a big-endian machine wrote it")
    if len(keys) != len(storages) or not all(type(key) is str for key in keys) or set(keys) != set(storages):
        raise damaged("its list of storages is not that of its pickle")
    for storage in (storages[key] for key in keys):
        part.require(stream.tell(), 8 + storage.nbytes)
        if int.from_bytes(stream.read(8), "little") * _core.dtype_width(storage.dtype) != storage.nbytes:
            raise damaged("a storage has another size than its pickle says")
        storage.offset = part.offset + stream.tell()
        stream.seek(storage.nbytes, io.SEEK_CUR)
    return tree


def _shards(path: Path, files: Files) -> dict[str, Any]:
    """As with safetensors, a tensor that the index does not list is read too."""
    shard_of = read_json(path, files).get("weight_map")
    if not isinstance(shard_of, dict) or not shard_of:
        raise damaged('it has no "weight_map" that names the shards', path)
    shards = {name: load(files, files.add(within(path.parent, name))) for name in dict.fromkeys(shard_of.values())}
    tree = {key: it for shard in shards.values() for key, it in shard.items()}
    for key, name in shard_of.items():
        if key not in shards[name]:
            raise damaged(f"the index says that it holds {key!a}, but it does not", path.parent / name)
        tree[key] = shards[name][key]
    return tree
