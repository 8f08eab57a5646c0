"""Plain data that has nothing inside, beyond the format's own kinds: paths, dates, dtypes and the like."""

from __future__ import annotations

import datetime
import decimal
import enum
import fractions
import io
import pathlib
import uuid
import zoneinfo
from collections import UserString
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._errors import Error
from .._frameworks import NAMES, framework_named, frameworks
from .arrays import numpy_dtype, numpy_lacks
from .classes import class_name, loaded_class


class _Kind(NamedTuple):
    of: type
    fields: Callable[[Any], tuple[Any, ...]]
    make: Callable[..., Any]


def _moment_fields(moment: datetime.datetime | datetime.time) -> tuple[Any, ...]:
    return moment.isoformat(), getattr(moment.tzinfo, "key", None), moment.fold


def _moment(of: Any) -> Callable[..., Any]:
    def make(text: str, zone: str | None, fold: int) -> Any:
        moment = of.fromisoformat(text)
        return moment.replace(tzinfo=zoneinfo.ZoneInfo(zone) if zone else moment.tzinfo, fold=fold)

    return make


def _zone_fields(zone: datetime.timezone) -> tuple[Any, ...]:
    offset, *name = zone.__getinitargs__()  # type: ignore[attr-defined]
    return offset // datetime.timedelta(microseconds=1), *name


def _zone(microseconds: int, *name: str) -> datetime.timezone:
    return datetime.timezone(datetime.timedelta(microseconds=microseconds), *name)


def _numpy_time_fields(time: np.datetime64 | np.timedelta64) -> tuple[Any, ...]:
    return int(time.astype(np.int64)), np.datetime_data(time.dtype)


def _numpy_time(of: Any) -> Callable[..., Any]:
    return lambda count, unit: of("NaT", unit) if count == np.iinfo(np.int64).min else of(count, unit)


def _stream(data: bytes | str, position: int) -> io.IOBase:
    stream = io.StringIO(data, newline="") if isinstance(data, str) else io.BytesIO(data)
    stream.seek(position)
    return stream


_KINDS = {  # a subclass comes before its base
    "complex": _Kind(complex, lambda it: (it.real, it.imag), complex),
    "path": _Kind(pathlib.Path, lambda it: (str(it),), pathlib.Path),
    "windows path": _Kind(pathlib.PureWindowsPath, lambda it: (str(it),), pathlib.PureWindowsPath),
    "pure path": _Kind(pathlib.PurePath, lambda it: (str(it),), pathlib.PurePosixPath),
    "datetime": _Kind(datetime.datetime, _moment_fields, _moment(datetime.datetime)),
    "time": _Kind(datetime.time, _moment_fields, _moment(datetime.time)),
    "date": _Kind(datetime.date, lambda it: (it.isoformat(),), datetime.date.fromisoformat),
    "timedelta": _Kind(datetime.timedelta, lambda it: (it.days, it.seconds, it.microseconds), datetime.timedelta),
    "timezone": _Kind(datetime.timezone, _zone_fields, _zone),
    "ZoneInfo": _Kind(zoneinfo.ZoneInfo, lambda it: (it.key,), zoneinfo.ZoneInfo),
    "datetime64": _Kind(np.datetime64, _numpy_time_fields, _numpy_time(np.datetime64)),
    "timedelta64": _Kind(np.timedelta64, _numpy_time_fields, _numpy_time(np.timedelta64)),
    "Decimal": _Kind(decimal.Decimal, lambda it: (str(it),), decimal.Decimal),
    "Fraction": _Kind(fractions.Fraction, lambda it: (it.numerator, it.denominator), fractions.Fraction),
    "UUID": _Kind(uuid.UUID, lambda it: (it.hex,), uuid.UUID),
    "range": _Kind(range, lambda it: (it.start, it.stop, it.step), range),
    "slice": _Kind(slice, lambda it: (it.start, it.stop, it.step), slice),
    "UserString": _Kind(UserString, lambda it: (it.data,), UserString),
    "BytesIO": _Kind(io.BytesIO, lambda it: (it.getvalue(), it.tell()), _stream),
    "StringIO": _Kind(io.StringIO, lambda it: (it.getvalue(), it.tell()), _stream),
}
_TYPES = (enum.Enum, *(kind.of for kind in _KINDS.values()))
LEAF_KINDS = frozenset((*_KINDS, "enum", "setting"))


def is_leaf(obj: Any) -> bool:
    if isinstance(obj, np.complexfloating):  # it passes for a complex, but has a dtype to keep
        return False
    return isinstance(obj, _TYPES) or _setting_fields(obj) is not None


def leaf_fields(obj: Any) -> tuple[Any, ...]:
    """The kind, then its fields."""
    if isinstance(obj, enum.Enum):
        value = obj.value if type(obj.value) in (bool, int, float, str, bytes) else obj.name
        return "enum", class_name(obj), obj.name, value
    if fields := _setting_fields(obj):
        return "setting", *fields
    return next((name, *kind.fields(obj)) for name, kind in _KINDS.items() if isinstance(obj, kind.of))


def make_leaf(kind: str, fields: tuple[Any, ...], template: Any) -> Any:
    if kind == "enum":
        return _member(type(template) if isinstance(template, enum.Enum) else loaded_class(fields[0]), *fields[1:])
    return _setting(*fields) if kind == "setting" else _KINDS[kind].make(*fields)


def _member(of: Any, name: str | None, value: Any) -> Any:
    """Without its class, a member is its value."""
    if of is None or not issubclass(of, enum.Enum):
        return value
    if issubclass(of, enum.Flag):
        return of(value)
    if name not in of.__members__:
        raise Error("mismatch", f"the stored {name} is not a member of {of.__name__}")
    return of[name]


def _setting_fields(obj: Any) -> tuple[str, str, str] | None:
    """Of a dtype or a device: its library, which of these it is, and its name."""
    is_scalar_type = isinstance(obj, type) and issubclass(obj, np.generic)
    if is_scalar_type or (isinstance(obj, np.dtype) and obj.fields is None):
        dtype = np.dtype(obj)
        return "numpy", "type" if is_scalar_type else "dtype", dtype.name if numpy_lacks(dtype.name) else dtype.str
    for framework in frameworks():
        if setting := framework.setting_of(obj):
            return framework.name, *setting
    return None


def _setting(library: str, what: str, name: str) -> Any:
    if library in NAMES:
        return framework_named(library).setting(what, name)
    dtype = numpy_dtype(name) if numpy_lacks(name) else np.dtype(name)
    return dtype.type if what == "type" else dtype
