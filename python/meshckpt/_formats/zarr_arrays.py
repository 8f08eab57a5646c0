"""Zarr arrays, through TensorStore. Every spec is made here, so no file can choose a driver or an address."""

from __future__ import annotations

import math
import mmap
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._errors import Error, ErrorCode
from .._geometry import Box
from .contents import Files, Skipped, Unread, damaged, optional_package, within
from .decoded_chunks import DecodedTensors, require_memory
from .leaf_lists import is_stored_dtype

_INDEX_CACHE_BYTES = 100_000_000
"""Orbax lets one node of OCDBT's index grow so large. One that is not cached is parsed again for each chunk."""
_MAPPED_BYTES = 1 << 17
_AMBIGUOUS = (
    ". It was lost, or held only zeros: the Orbax that wrote it leaves such chunks out. If none can have been lost, "
    "restore and save it with a current Orbax"
)
_CODES: dict[str, ErrorCode] = {
    "PERMISSION_DENIED": "permission_denied",
    "RESOURCE_EXHAUSTED": "io",
    "UNAVAILABLE": "io",
    "UNKNOWN": "io",
}


class Layout(NamedTuple):
    """How a folder holds its arrays."""

    is_ocdbt: bool = False
    is_zarr3: bool = False
    omits_zeros: bool = False
    """Whether the writer left out the chunks that hold only the fill value."""

    @property
    def fills_absent_chunks(self) -> bool:
        """Only OCDBT has an index, with a checksum, that tells a chunk which was left out from one which was lost."""
        return self.omits_zeros and self.is_ocdbt


class ZarrFolder:
    """The arrays that lie beside the listed file `anchor`."""

    def __init__(self, anchor: int, layout: Layout, files: Files, context: Any = None) -> None:
        self._tensorstore = optional_package("tensorstore", "tensorstore")
        self._anchor = anchor
        self._layout = layout
        self._folder = Path(files.path(anchor)).parent.resolve()  # the file driver refuses any path with ".."
        self.context = context or self._tensorstore.Context(
            {"cache_pool#index": {"total_bytes_limit": _INDEX_CACHE_BYTES}}
        )
        local = {"driver": "file", "path": f"{self._folder}/"}
        self._keys = {"driver": "ocdbt", "base": local, "cache_pool": "cache_pool#index"} if layout.is_ocdbt else local

    def arrays(self, names: Sequence[str]) -> dict[str, ZarrArray]:
        """They are opened all at once, since each takes a round trip to the storage."""
        opening = {name: self._start_opening(name) for name in names}
        arrays = {}
        for name, future in opening.items():
            with _tensorstore_errors(self._folder / name):
                arrays[name] = ZarrArray(future.result(), self._folder / name, (self._anchor, name), self._layout)
        return arrays

    def _start_opening(self, name: str) -> Any:
        if name and not self._layout.is_ocdbt:
            within(self._folder, name)
        spec = {
            "driver": "zarr3" if self._layout.is_zarr3 else "zarr",
            "kvstore": self._keys,
            "path": name,
            "fill_missing_data_reads": self._layout.fills_absent_chunks,
            "recheck_cached_data": False,
            "recheck_cached_metadata": False,
        }
        with _tensorstore_errors(self._folder):
            return self._tensorstore.open(spec, read=True, open=True, context=self.context)


class ZarrArray:
    def __init__(self, store: Any, path: Path, key: tuple[int, str], layout: Layout) -> None:
        self._store = store
        self._path = path
        self._place = (*key, *layout)
        self._if_missing = _AMBIGUOUS if layout.omits_zeros else ""
        chunk = store.chunk_layout.read_chunk.shape or ()
        self.dtype: str = store.dtype.name
        self.shape: Sequence[int] = tuple(store.shape)
        self.chunk_starts: Sequence[Sequence[int]] = [range(0, *it) for it in zip(self.shape, chunk, strict=True)]
        self.chunk_bytes: int = math.prod(chunk) * store.dtype.numpy_dtype.itemsize

    def unread(self, library: str, annotations: dict[str, str] | None = None) -> Unread | Skipped:
        if not is_stored_dtype(self.dtype):
            return Skipped()
        return Unread(tuple(self.shape), self.dtype, self._place, library, annotations or {})

    def number(self) -> Any:
        if self.shape:
            raise damaged(f"it should be one number, but has the shape {list(self.shape)}", self._path)
        require_memory(self.chunk_bytes)
        return self.decode([Box((), ())])[0].item()

    def decode(self, boxes: Sequence[Box]) -> list[NDArray[Any]]:
        view = optional_package("tensorstore", "tensorstore").array
        arrays = [_mapped_array(box, self._store.dtype.numpy_dtype) for box in boxes]
        with _tensorstore_errors(self._path, self._if_missing):
            sources = [self._store[box.index].translate_to[0] for box in boxes]
            copies = [view(it, copy=False, write=True).write(part) for it, part in zip(arrays, sources, strict=True)]
            for copy in copies:
                copy.result()
        return arrays


class ZarrTensors(DecodedTensors):
    def __init__(self) -> None:
        super().__init__()
        self._folders: dict[int, ZarrFolder] = {}

    def open(self, place: Any, files: Files) -> ZarrArray:
        anchor, name, *layout = place
        if anchor not in self._folders:
            context = next((it.context for it in self._folders.values()), None)
            self._folders[anchor] = ZarrFolder(anchor, Layout(*layout), files, context)
        return self._folders[anchor].arrays([name])[name]


def _mapped_array(box: Box, dtype: np.dtype[Any]) -> NDArray[Any]:
    """Kept pieces that lie between TensorStore's buffers on the heap fragment it, to twice their size and more."""
    count = box.size * dtype.itemsize
    return np.ndarray(box.shape, dtype, mmap.mmap(-1, count, mmap.MAP_PRIVATE) if count >= _MAPPED_BYTES else None)


@contextmanager
def _tensorstore_errors(subject: Path, if_missing: str = "") -> Iterator[None]:
    try:
        yield
    except ValueError as raised:
        status, _, cause = str(raised).partition(": ")
        cause = re.sub(r"(?s) \[(source locations|tensorstore_spec|os_error_code)\b.*", "", cause or status)
        cause += if_missing if cause.endswith(" is missing") else ""
        raise Error(_CODES.get(status, "corrupt"), f"TensorStore cannot read it: {cause}", str(subject)) from raised
