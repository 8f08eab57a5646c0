"""The index of a TensorFlow bundle, which is a LevelDB table. TensorFlow's own reader does not tell of the slices."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

_FOOTER_BYTES = 48
_TRAILER_BYTES = 5
"""After each block: how it is compressed, and its checksum."""


class _Cursor:
    def __init__(self, data: bytes) -> None:
        self._data = data
        self._at = 0

    def __bool__(self) -> bool:
        return self._at < len(self._data)

    def take(self, count: int) -> bytes:
        if count > len(self._data) - self._at:
            raise ValueError("a field runs past the end of its block")
        self._at += count
        return self._data[self._at - count : self._at]

    def varint(self) -> int:
        number = 0
        for shift in range(0, 64, 7):
            (byte,) = self.take(1)
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise ValueError("a number has more than 64 bits")


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Raises ValueError for a malformed table. The checksums are left to TensorFlow."""
    footer = _Cursor(data[-_FOOTER_BYTES:])
    _, _, offset, size = (footer.varint() for _ in range(4))
    table: dict[bytes, bytes] = {}
    end = 0
    for _, handle in _block(data, offset, size):
        cursor = _Cursor(handle)
        offset, size = cursor.varint(), cursor.varint()
        if offset != end:
            raise ValueError("its blocks do not follow one another")
        table.update(_block(data, offset, size))
        end = offset + size + _TRAILER_BYTES
    return table


def slice_key(name: bytes, extents: Sequence[tuple[int, int]]) -> bytes:
    """The key of a tensor's slice. An extent is a start and a length, which is -1 for a whole dimension."""
    escaped = b"".join({0: b"\x00\xff", 0xFF: b"\xff\x00"}.get(byte, bytes([byte])) for byte in name)
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    return b"\x00" + escaped + b"\x00\x01" + rank + b"".join(_ordered(it) for extent in extents for it in extent)


def _ordered(number: int) -> bytes:
    """As many leading ones as it has bytes, so that longer numbers sort later."""
    if number < 0:
        return b"\x7f"
    count = number.bit_length() // 7 + 1
    return (((1 << count) - 1) << 7 * count | number).to_bytes(count, "big")


def _block(data: bytes, offset: int, size: int) -> Iterator[tuple[bytes, bytes]]:
    if size < 4 or offset + size + _TRAILER_BYTES > len(data):
        raise ValueError("a block runs past the end of the file")
    if data[offset + size] != 0:
        raise ValueError("a block is compressed")
    restarts = int.from_bytes(data[offset + size - 4 : offset + size], "little")
    if 4 * (restarts + 1) > size:
        raise ValueError("a block is too short for its restart points")
    cursor, key, key_bytes = _Cursor(data[offset : offset + size - 4 * (restarts + 1)]), b"", 0
    while cursor:
        shared, own, value_bytes = cursor.varint(), cursor.varint(), cursor.varint()
        key = key[:shared] + cursor.take(own)
        key_bytes += len(key)
        if key_bytes > 16 * size:  # every 16th key is stored whole
            raise ValueError("a block's keys are too long")
        yield key, cursor.take(value_bytes)
