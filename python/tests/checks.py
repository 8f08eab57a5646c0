"""Comparisons and test data that several test files use."""

import contextlib
import struct

import numpy as np
import pytest

import meshckpt


def pattern(shape, dtype="float32"):
    """Each element is its own global index."""
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def assert_same(actual, expected):
    """Equal in type, order and bits, all the way down."""
    assert type(actual) is type(expected)
    if isinstance(expected, dict):
        assert_same(list(actual.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected)
        for one, other in zip(actual, expected, strict=True):
            assert_same(one, other)
    elif isinstance(expected, np.ndarray | np.generic):
        assert (actual.dtype, actual.shape, actual.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    elif isinstance(expected, float):
        assert struct.pack("d", actual) == struct.pack("d", expected)
    else:
        assert actual == expected


@contextlib.contextmanager
def fails(code, *phrases, on=None):
    """With `on`, a mesh, the error must also be the same on all its ranks."""
    with pytest.raises(meshckpt.Error) as caught:
        yield caught
    assert caught.value.code == code, str(caught.value)
    for phrase in phrases:
        assert phrase in str(caught.value)
    if on is not None:
        on.barrier(str(caught.value))


def flip_byte_of(checkpoint, content):
    """Damages the stored copy of these bytes."""
    file = checkpoint / "state.h5"
    data = bytearray(file.read_bytes())
    data[data.index(content)] ^= 1
    file.write_bytes(data)


class Cursor:
    """An input iterator."""

    def __init__(self, items):
        self.items = list(items)
        self.position = 0

    def __next__(self):
        self.position += 1
        return self.items[self.position - 1]

    def get_state(self):
        return {"position": self.position}

    def set_state(self, state):
        self.position = state["position"]


class Holder:
    """An object whose state is whatever it has been given."""

    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state
