"""Reads a pickle without running it: each name in it picks a stand-in of ours, and no other code can be reached.

Python's own unpickler is not enough, even with its names restricted. One damaged byte can make it allocate gigabytes,
a nested key can overflow its stack, and a pickle can set the attributes of anything that it can name.
"""

from __future__ import annotations

import pickle
import struct
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass
from typing import IO, Any

import numpy as np

from .._errors import Error
from .contents import damaged

_MOST_PARTS_OF_A_KEY = 256


@dataclass(frozen=True, eq=False)
class StandIn:
    """What a class or a function is read as. Calling it gives `make(*arguments)`, or else an `Instance`."""

    name: str
    make: Callable[..., Any] | None = None
    finish: Callable[[Instance], Any] | None = None
    """Gives what takes the place of an `Instance`, once that has its state."""


@dataclass(eq=False, slots=True)
class Instance:
    """What an object would be made from."""

    of: StandIn
    arguments: tuple[Any, ...]
    state: Any = None
    finished: Any = None


def load(stream: IO[bytes], size: int, names: Mapping[str, Any], persistent: Callable[[Any], Any] | None = None) -> Any:
    """The next object in `stream`, which has at most `size` bytes. `names` has what each allowed name is read as."""
    return _Machine(stream, size, names, persistent).run()


def load_large(stream: IO[bytes], size: int, names: Mapping[str, Any]) -> Any:
    """The same in less memory, for a stream that holds nothing else."""
    return _Machine(stream, size, names, recalled=_recalled(stream)).run()


def _recalled(stream: IO[bytes]) -> set[int]:
    """All that the pickle may ask its memo for. It puts every object there, which takes most of its memory."""
    start, numbers, rest = stream.tell(), set(range(256)), b""
    while block := stream.read(1 << 20):
        data = np.frombuffer(rest + block, np.uint8)
        found = np.flatnonzero(data[:-4] == ord(pickle.LONG_BINGET))
        numbers.update(np.unique(data[found[:, None] + np.arange(1, 5)].view("<u4")).tolist())
        rest = data[-4:].tobytes()
    stream.seek(start)
    return numbers


def require_key(key: Any) -> Any:
    """Hashing a tuple visits all its parts, and a few bytes of pickle can give it billions."""
    parts = [key]
    for part in parts:
        if isinstance(part, tuple):
            parts += part
        if len(parts) > _MOST_PARTS_OF_A_KEY:
            raise damaged(f"a key in its pickle has more than {_MOST_PARTS_OF_A_KEY} parts")
    return key


class _Machine:
    def __init__(
        self,
        stream: IO[bytes],
        size: int,
        names: Mapping[str, Any],
        persistent: Callable[[Any], Any] | None = None,
        recalled: Container[int] = range(2**32),
    ) -> None:
        self.read = stream.read
        self.stack: list[Any] = []
        self.remembered = 0
        self._memo: dict[int, Any] = {}
        self._recalled = recalled
        self._stream = stream
        self._size = size
        self._names = names
        self._persistent = persistent
        self._marked_stacks: list[list[Any]] = []

    def run(self) -> Any:
        read, steps = self.read, _STEPS
        while (step := steps.get(code := read(1))) is not None:
            step(self)
        if code != pickle.STOP:
            raise damaged(
                f"its pickle has the unknown instruction 0x{code.hex()}" if code else "its pickle is cut short"
            )
        return self.stack.pop()

    def take(self, count: int) -> bytes:
        if count > self._size or len(data := self.read(count)) < count:
            raise damaged("its pickle is cut short")
        return data

    def number(self, width: int) -> int:
        return int.from_bytes(self.read(width), "little")  # if it is cut short, so is the next instruction

    def line(self) -> str:
        return self._stream.readline(1024).decode().removesuffix("\n")

    def mark(self) -> None:
        self._marked_stacks.append(self.stack)
        self.stack = []

    def since_mark(self) -> list[Any]:
        items, self.stack = self.stack, self._marked_stacks.pop()
        return items

    def last(self, count: int) -> list[Any]:
        items = self.stack[-count:]
        if len(items) < count:
            raise damaged("its pickle takes more from its stack than it has put there")
        del self.stack[-count:]
        return items

    def remember(self, number: int) -> None:
        self.remembered += 1
        if number in self._recalled:
            self._memo[number] = self.stack[-1]

    def recall(self, number: int) -> Any:
        found = self._memo[number]
        return found.finished if type(found) is Instance and found.finished is not None else found

    def named(self, module: Any, name: Any) -> Any:
        if type(module) is not str or type(name) is not str:
            raise damaged("a name in its pickle is no text")
        module = "builtins" if module == "__builtin__" else module  # as protocol 2 spells it
        if f"{module}.{name}" not in self._names:
            raise Error(
                "unsupported",
                f"its pickle names {f'{module}.{name}'!a}, which is not on the list of allowed names, and nothing in a "
                "file is executed  (load it with the program that wrote it, and save only tensors and plain values)",
            )
        return self._names[f"{module}.{name}"]

    def call(self, callee: Any, arguments: Any) -> Any:
        if type(callee) is not StandIn or type(arguments) is not tuple:
            raise damaged("its pickle calls what is no class or function")
        return callee.make(*arguments) if callee.make else Instance(callee, arguments)

    def set_state(self, state: Any) -> None:
        target = self.stack[-1]
        if type(target) is Instance:
            target.state = state
            if target.of.finish:
                self.stack[-1] = target.finished = target.of.finish(target)
        elif not isinstance(target, dict):  # whose attributes, such as a state dict's `_metadata`, are not kept
            raise damaged("its pickle sets the state of what has none")

    def set_items(self, items: list[Any]) -> None:
        target = self.stack[-1]
        for key, value in zip(items[::2], items[1::2], strict=True):
            if not isinstance(target, dict):
                raise damaged("its pickle sets an item of what is no dict")
            target[key if type(key) is str else require_key(key)] = value

    def persistent(self, identity: Any) -> Any:
        if self._persistent is None:
            raise damaged("its pickle refers to data outside it")
        return self._persistent(identity)


_Step = Callable[[_Machine], object]


def _pushing(make: _Step) -> _Step:
    def step(machine: _Machine) -> None:
        made = make(machine)  # first, since it may go back to the stack before a mark
        machine.stack.append(made)

    return step


def _sized(width: int, convert: Callable[[bytes], Any]) -> _Step:
    return lambda m: m.stack.append(convert(m.take(m.number(width))))


def _extending(take: Callable[[_Machine], list[Any]], extend: Callable[[Any, list[Any]], object]) -> _Step:
    def step(machine: _Machine) -> None:
        items = take(machine)
        extend(machine.stack[-1], items)

    return step


def _text(data: bytes) -> str:
    return data.decode("utf-8", "surrogatepass")


def _signed(data: bytes) -> int:
    return int.from_bytes(data, "little", signed=True)


def _extend_list(target: Any, items: list[Any]) -> None:
    target.extend(items)


# Protocols 2 to 5, but for out-of-band buffers and the registry of extensions.
_STEPS: dict[bytes, _Step] = {
    pickle.PROTO: lambda m: m.take(1),
    pickle.FRAME: lambda m: m.take(8),
    pickle.MARK: _Machine.mark,
    pickle.POP: lambda m: m.stack.pop(),
    pickle.POP_MARK: _Machine.since_mark,
    pickle.NONE: lambda m: m.stack.append(None),
    pickle.NEWTRUE: lambda m: m.stack.append(True),
    pickle.NEWFALSE: lambda m: m.stack.append(False),
    pickle.BININT: lambda m: m.stack.append(_signed(m.take(4))),
    pickle.BININT1: lambda m: m.stack.append(m.read(1)[0]),
    pickle.BININT2: lambda m: m.stack.append(m.number(2)),
    pickle.LONG1: _sized(1, _signed),
    pickle.LONG4: _sized(4, _signed),
    pickle.BINFLOAT: lambda m: m.stack.extend(struct.unpack(">d", m.take(8))),
    pickle.SHORT_BINUNICODE: _sized(1, _text),
    pickle.BINUNICODE: _sized(4, _text),
    pickle.BINUNICODE8: _sized(8, _text),
    pickle.SHORT_BINSTRING: _sized(1, _text),
    pickle.BINSTRING: _sized(4, _text),
    pickle.SHORT_BINBYTES: _sized(1, bytes),
    pickle.BINBYTES: _sized(4, bytes),
    pickle.BINBYTES8: _sized(8, bytes),
    pickle.BYTEARRAY8: _sized(8, bytearray),
    pickle.EMPTY_TUPLE: lambda m: m.stack.append(()),
    pickle.TUPLE1: lambda m: m.stack.append((m.stack.pop(),)),
    pickle.TUPLE2: lambda m: m.stack.append(tuple(m.last(2))),
    pickle.TUPLE3: lambda m: m.stack.append(tuple(m.last(3))),
    pickle.TUPLE: _pushing(lambda m: tuple(m.since_mark())),
    pickle.EMPTY_LIST: lambda m: m.stack.append([]),
    pickle.APPEND: _extending(lambda m: m.last(1), _extend_list),
    pickle.APPENDS: _extending(_Machine.since_mark, _extend_list),
    pickle.EMPTY_DICT: lambda m: m.stack.append({}),
    pickle.SETITEM: lambda m: m.set_items(m.last(2)),
    pickle.SETITEMS: lambda m: m.set_items(m.since_mark()),
    pickle.EMPTY_SET: lambda m: m.stack.append(set()),
    pickle.ADDITEMS: _extending(_Machine.since_mark, lambda it, items: set.update(it, map(require_key, items))),
    pickle.FROZENSET: _pushing(lambda m: frozenset(map(require_key, m.since_mark()))),
    pickle.MEMOIZE: lambda m: m.remember(m.remembered),
    pickle.BINPUT: lambda m: m.remember(m.read(1)[0]),
    pickle.LONG_BINPUT: lambda m: m.remember(m.number(4)),
    pickle.BINGET: lambda m: m.stack.append(m.recall(m.read(1)[0])),
    pickle.LONG_BINGET: lambda m: m.stack.append(m.recall(m.number(4))),
    pickle.GLOBAL: lambda m: m.stack.append(m.named(m.line(), m.line())),
    pickle.STACK_GLOBAL: lambda m: m.stack.append(m.named(*m.last(2))),
    pickle.REDUCE: lambda m: m.stack.append(m.call(*m.last(2))),
    pickle.NEWOBJ: lambda m: m.stack.append(m.call(*m.last(2))),
    pickle.BUILD: lambda m: m.set_state(m.stack.pop()),
    pickle.BINPERSID: lambda m: m.stack.append(m.persistent(m.stack.pop())),
}
