"""Writes a DCP folder with torch's own classes: a file of chunks for each rank, one of values, and `.metadata`."""

from __future__ import annotations

import contextlib
import errno
import functools
import io
import itertools
import math
import os
import pickle
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple

from .. import _core, _log
from .._errors import Error, ErrorCode
from .._objects.unpacking import Unpacker
from .._reader import STRUCTURE
from .._state.structure import Structure
from .contents import optional_package
from .dcp_export_tree import StateDict

if TYPE_CHECKING:
    import torch
    import torch.distributed.checkpoint as dcp
else:
    torch = optional_package("torch", "torch")
    dcp = optional_package("torch.distributed.checkpoint", "torch")

CHUNK_BYTES = 32 << 20
"""The most in one chunk. `dcp.load` reads a whole chunk for any part of it, so this bounds its memory too."""
_CHUNK_OVERHEAD = 4096
_ERROR_CODES: dict[int | None, ErrorCode] = {
    **dict.fromkeys((errno.ENOSPC, errno.EDQUOT), "no_space"),
    **dict.fromkeys((errno.EACCES, errno.EPERM, errno.EROFS), "permission_denied"),
}


class _Chunk(NamedTuple):
    """A box whose elements follow each other in the tensor."""

    key: str
    start: tuple[int, ...]
    shape: tuple[int, ...]
    nbytes: int


def write_part(what: _core.DcpExport, rank: int, ranks: int) -> bytes:
    """Writes and syncs this rank's share of the chunks. Returns where they are."""
    items = _Items(what)
    chunks = [chunk for key, it in items.by_key.items() if items.is_stored(it) for chunk in _chunks_of(key, it)]
    ends = list(itertools.accumulate(it.nbytes + _CHUNK_OVERHEAD for it in chunks))
    mine = [it for it, end in zip(chunks, ends, strict=True) if (end - 1) * ranks // ends[-1] == rank]
    places = []
    if mine:
        with _new_file(what.folder() / _data_file(rank)) as file:
            for key, start, shape, _ in mine:
                places.append((key, start, shape, *_append(file, items.read(items.by_key[key], start, shape))))
    return _core.encode_value(places)


def finish(what: _core.DcpExport, parts: Sequence[bytes]) -> list[str]:
    """Writes and syncs the values, and then the metadata. Returns the names of the values that DCP cannot hold."""
    items = _Items(what)
    places = [_core.decode_value(it) for it in parts]
    with _new_file(what.folder() / _data_file(len(parts))) as file:
        places.append(list(_write_values(file, items)))
    with _new_file(what.folder() / ".metadata") as file:
        pickle.dump(_metadata(items, places), file)
    for name in items.by_position:
        advice = "load it into optimizer.state_dict(), once that has slots, and not into what get_state_dict gives"
        _log.emit("warning", f"the optimizer {name!r} has its slots by position: {advice}", {})
    return sorted(items.left_out)


class _Items:
    """The state dict, flattened by DCP's planner. A tensor on the meta device stands for a stored one."""

    def __init__(self, what: _core.DcpExport) -> None:
        self._what = what
        self.left_out: list[str] = []
        self._tensors = {name: _stand_in(name, shape, dtype) for name, shape, dtype in what.tensors()}
        self._positions = {id(it): position for position, it in enumerate(self._tensors.values())}
        values = self._unpacked(what.values())
        described = what.annotations().get(STRUCTURE) or ("" if self._tensors else values.pop(STRUCTURE, ""))
        state = StateDict(self._tensors, values, Structure.decoded(described))
        self.left_out += state.left_out
        self.by_position = state.by_position
        planner = dcp.DefaultSavePlanner()
        try:
            planner.set_up_planner(state.tree)
        except ValueError as clash:
            raise Error("invalid_argument", f'DCP joins keys with ".", and finds a {clash}: use --rename') from None
        self.by_key: dict[str, Any] = planner.state_dict
        self.paths = planner.mappings

    def is_stored(self, item: Any) -> bool:
        return id(item) in self._positions

    def read(self, tensor: torch.Tensor, start: Sequence[int], shape: Sequence[int]) -> torch.Tensor:
        out = torch.empty(shape, dtype=tensor.dtype, device="cpu")
        if out.numel() > 0:
            begin = sum(index * stride for index, stride in zip(start, tensor.stride(), strict=True)) * tensor.itemsize
            self._what.read(self._positions[id(tensor)], begin, out.view(-1).view(torch.uint8).numpy())
        return out

    def picklable(self, item: Any) -> Any:
        """With the data of its tensors. A namedtuple's class is the program's, so it becomes a tuple."""
        if isinstance(item, torch.Tensor):
            return self.read(item, [0] * item.ndim, item.shape) if self.is_stored(item) else item.cpu()
        if type(item) is dict:
            return {key: self.picklable(it) for key, it in item.items()}
        if isinstance(item, list | tuple):
            return (list if isinstance(item, list) else tuple)(map(self.picklable, item))
        return item

    def _unpacked(self, encoded: dict[str, bytes]) -> dict[str, Any]:
        values = {}
        for name, data in encoded.items():
            try:
                values[name] = Unpacker(in_place=False).unpack(_core.decode_value(data))
            except (Error, ImportError):  # of a newer release, or of a library that is not installed
                self.left_out.append(name)
        return values


def _stand_in(name: str, shape: Sequence[int], dtype_name: str) -> torch.Tensor:
    dtype = vars(torch).get(dtype_name)
    if not isinstance(dtype, torch.dtype) or not _can_be_saved(dtype):
        raise Error("unsupported", f"PyTorch cannot save the dtype {dtype_name}: leave it out with --only", name)
    return torch.empty(shape, dtype=dtype, device="meta")


@functools.cache
def _can_be_saved(dtype: torch.dtype) -> bool:
    return _pickled(torch.empty(1, dtype=dtype, device="cpu")) is not None


def _chunks_of(key: str, tensor: torch.Tensor) -> Iterator[_Chunk]:
    shape = tuple(tensor.shape)
    if tensor.nbytes <= CHUNK_BYTES:
        yield _Chunk(key, (0,) * len(shape), shape, tensor.nbytes)
        return
    cut = next(it for it in range(len(shape)) if math.prod(shape[it + 1 :]) * tensor.itemsize <= CHUNK_BYTES)
    row = shape[cut + 1 :]
    row_bytes = math.prod(row) * tensor.itemsize
    most_rows = CHUNK_BYTES // row_bytes
    for *outer, first in itertools.product(*map(range, shape[:cut]), range(0, shape[cut], most_rows)):
        rows = min(most_rows, shape[cut] - first)
        yield _Chunk(key, (*outer, first, *[0] * len(row)), (*[1] * cut, rows, *row), rows * row_bytes)


def _write_values(file: BinaryIO, items: _Items) -> Iterator[tuple[Any, ...]]:
    """A tensor within a value, such as a learning rate, is a chunk. Anything else has no start and no shape."""
    for key, item in items.by_key.items():
        if items.is_stored(item):
            continue
        data = _pickled(items.picklable(item))
        if data is None:
            items.left_out.append("/".join(map(str, items.paths[key])))
            continue
        box = ((0,) * item.ndim, item.shape) if isinstance(item, torch.Tensor) else (None, None)
        yield key, *box, file.tell(), file.write(data)


def _pickled(item: Any) -> memoryview | None:
    stream = io.BytesIO()
    try:
        torch.save(item, stream)
    except (pickle.PicklingError, TypeError, AttributeError, KeyError):
        return None
    return stream.getbuffer()


def _append(file: BinaryIO, tensor: torch.Tensor) -> tuple[int, int]:
    """Not straight into the file, since torch hides why a write has failed."""
    stream = io.BytesIO()
    torch.save(tensor, stream)
    return file.tell(), file.write(stream.getbuffer())


def _metadata(items: _Items, places_by_file: list[list[Any]]) -> dcp.Metadata:
    described: dict[str, Any] = {}
    storage = {}
    for number, places in enumerate(places_by_file):
        for key, start, shape, offset, length in places:
            place = dcp.filesystem._StorageInfo(_data_file(number), offset, length)
            if start is None:
                described[key] = dcp.BytesStorageMetadata()
                storage[dcp.metadata.MetadataIndex(key)] = place
                continue
            if key not in described:
                tensor = items.by_key[key]
                described[key] = dcp.TensorStorageMetadata(
                    dcp.metadata.TensorProperties(tensor.dtype), tensor.shape, []
                )
            chunks = described[key].chunks
            storage[dcp.metadata.MetadataIndex(key, start, len(chunks))] = place
            chunks.append(dcp.ChunkStorageMetadata(torch.Size(start), torch.Size(shape)))
    keys = [key for key in items.by_key if key in described]
    metadata = dcp.Metadata({key: described[key] for key in keys}, {key: items.paths[key] for key in keys}, storage)
    metadata.version = getattr(dcp.filesystem, "CURRENT_DCP_VERSION", None)
    return metadata


def _data_file(number: int) -> str:
    return f"__{number}_0.distcp"


@contextlib.contextmanager
def _new_file(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except OSError as failure:
        code = _ERROR_CODES.get(failure.errno, "io")
        raise Error(code, f"cannot write it: {failure.strerror}", str(path)) from None
