"""The names that a pickle may have, and what each is read as. An `Instance` that stays in a tree is skipped.

Arguments come from the file. So no stand-in takes a size on trust, or hashes what `require_key` has not seen.
"""

from __future__ import annotations

import argparse
import datetime
import io
import pathlib
import re
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from .._objects.values import FACTORIES, TAG, Packed
from .contents import damaged
from .pickles import Instance, StandIn, require_key
from .torch_tensors import DTYPES, STORAGE_CLASSES, tensor_of_dtype, tensor_of_storage


def checked(value: Any, *kinds: type) -> Any:
    if not isinstance(value, kinds):
        raise damaged(f"its pickle has a {type(value).__name__} in place of a {kinds[0].__name__}")
    return value


def torch_setting(what: str, name: str) -> Packed:
    return Packed((TAG, "setting", "torch", what, name))


def _dict_of(kind: Callable[[dict[Any, Any]], Any]) -> Callable[..., Any]:
    def make(items: Any = ()) -> Any:
        pairs = items.items() if isinstance(items, dict) else checked(items, list, tuple)
        return kind({require_key(key): value for key, value in pairs})

    return make


def _set_of(kind: Any) -> Callable[..., Any]:
    return lambda items=(): kind(map(require_key, checked(items, list, tuple)))


def _defaultdict(factory: Any = None) -> defaultdict[Any, Any]:
    return defaultdict(FACTORIES.get(factory.name.removeprefix("builtins.")) if factory else None)


def _bytes(text: Any = "", encoding: Any = "latin1") -> bytes:
    """Protocol 2 has no bytes, and encodes a str for them."""
    if encoding not in ("latin1", "latin-1"):
        raise damaged("its pickle names an unknown encoding")
    return text if type(text) is bytes else checked(text, str).encode("latin-1")


def _device(kind: Any, index: Any = None) -> Packed:
    return torch_setting("device", checked(kind, str) + ("" if index is None else f":{checked(index, int)}"))


def _numpy_dtype(dtype: Instance) -> Any:
    """Only of numbers: an array of objects would be made of pointers."""
    name, order = checked(dtype.arguments[0], str), checked(dtype.state[1], str)
    return np.dtype(order + name) if re.fullmatch(r"[<>|=][biufc]\d\d?", order + name) else dtype


def _numpy_array(data: Any, dtype: Any, shape: Any, order: Any) -> Any:
    if not isinstance(dtype, np.dtype):
        return dtype
    array = np.frombuffer(checked(data, bytes, bytearray), dtype).reshape(shape, order=order)
    return array.astype(dtype.newbyteorder("="), order="C")


def _reconstructed_array(array: Instance) -> Any:
    _, shape, dtype, is_fortran, data = array.state
    return _numpy_array(data, dtype, shape, "F" if is_fortran else "C")


def _numpy_scalar(dtype: Any, data: Any) -> Any:
    return _numpy_array(data, dtype, (), "C")[()] if isinstance(dtype, np.dtype) else dtype


def _tensor_with_attributes(rebuild: Any, of: Any, arguments: Any, attributes: Any) -> Any:
    return rebuild.make(*arguments) if rebuild.make else Instance(rebuild, arguments)


def _stream(stream: Instance) -> io.BytesIO:
    made = io.BytesIO(checked(stream.state[0], bytes))
    made.seek(checked(stream.state[1], int))
    return made


def _namespace(kind: Any) -> Callable[[Instance], Any]:
    return lambda it: kind(**checked(it.state, dict))


_ENUMS = (
    *(f"megatron.core.enums.{it}" for it in ("Fp4Recipe", "Fp8Recipe", "ModelType")),
    *(f"megatron.core.rerun_state_machine.Rerun{it}" for it in ("Diagnostic", "Mode", "State")),
    *(f"megatron.core.transformer.enums.{it}" for it in ("AttnBackend", "AttnMaskType", "LayerType", "ModelType")),
    *(f"megatron.core.transformer.enums.CudaGraph{it}" for it in ("Module", "Scope")),
    "megatron.core.transformer.enums.InferenceCudaGraphScope",
    "signal.Signals",
)
"""A member is read as its value, since the pickle does not have its name."""

_LIGHTNING_DICTS = (
    *(f"{it}.utilities.data.AttributeDict" for it in ("lightning.fabric", "lightning_fabric")),
    *(f"{it}.utilities.parsing.AttributeDict" for it in ("lightning.pytorch", "pytorch_lightning")),
)

_MADE_FROM_ARGUMENTS: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(_ENUMS, lambda value: checked(value, int, str)),
    **dict.fromkeys(_LIGHTNING_DICTS, _dict_of(dict)),
    "_codecs.encode": _bytes,
    "builtins.bytearray": lambda *data: bytearray(_bytes(*data)),
    "builtins.bytes": _bytes,
    "builtins.complex": lambda real, imag: complex(checked(real, float), checked(imag, float)),
    "builtins.frozenset": _set_of(frozenset),
    "builtins.range": range,
    "builtins.set": _set_of(set),
    "builtins.xrange": range,
    "collections.Counter": _dict_of(Counter),
    "collections.OrderedDict": _dict_of(OrderedDict),
    "collections.defaultdict": _defaultdict,
    "collections.deque": lambda items=(), most=None: deque(checked(items, list, tuple), most),
    "datetime.date": datetime.date,
    "datetime.datetime": datetime.datetime,
    "datetime.timedelta": datetime.timedelta,
    "datetime.timezone": datetime.timezone,
    **{f"numpy.{core}.multiarray.scalar": _numpy_scalar for core in ("core", "_core")},
    **{f"numpy.{core}.numeric._frombuffer": _numpy_array for core in ("core", "_core")},
    **dict.fromkeys(("pathlib.PosixPath", "pathlib._local.PosixPath"), pathlib.Path),
    **dict.fromkeys(("pathlib.PurePosixPath", "pathlib._local.PurePosixPath"), pathlib.PurePosixPath),
    "torch.Size": lambda sizes: checked(sizes, tuple),
    "torch._tensor._rebuild_from_type_v2": _tensor_with_attributes,
    "torch._utils._rebuild_parameter": lambda tensor, *_: tensor,
    "torch._utils._rebuild_parameter_with_state": lambda tensor, *_: tensor,
    "torch._utils._rebuild_tensor": tensor_of_storage,
    "torch._utils._rebuild_tensor_v2": tensor_of_storage,
    "torch._utils._rebuild_tensor_v3": tensor_of_dtype,
    "torch.device": _device,
    "torch.torch_version.TorchVersion": lambda version: checked(version, str),
    "torch.serialization._get_layout": lambda name: torch_setting("layout", checked(name, str).removeprefix("torch.")),
}

_MADE_FROM_STATE: dict[str, Callable[[Instance], Any]] = {
    "_io.BytesIO": _stream,
    "argparse.Namespace": _namespace(argparse.Namespace),
    "megatron.core.optimizer.optimizer_config.OptimizerConfig": _namespace(SimpleNamespace),
    **{f"numpy.{core}.multiarray._reconstruct": _reconstructed_array for core in ("core", "_core")},
    "numpy.dtype": _numpy_dtype,
    "types.SimpleNamespace": _namespace(SimpleNamespace),
}

_DCP_CLASSES = (
    "BytesStorageMetadata",
    "Metadata",
    "StorageMeta",
    "TensorProperties",
    "TensorStorageMetadata",
    "_MEM_FORMAT_ENCODING",
)
_DCP_PLAN_CLASSES = ("BytesIOWriteData", "SavePlan", "TensorWriteData", "WriteItem", "WriteItemType")

_LEFT_AS_INSTANCES = (
    *(f"builtins.{name}" for name in (*FACTORIES, "long", "unicode")),
    "numpy.ndarray",
    "torch.Tensor",
    "torch.nn.parameter.Parameter",
    *STORAGE_CLASSES,
    *(f"torch._utils._rebuild_{it}" for it in ("meta_tensor_no_storage", "nested_tensor", "qtensor", "sparse_tensor")),
    *(f"torch.per_{it}_{kind}" for it in ("tensor", "channel") for kind in ("affine", "symmetric")),
    *(f"torch.distributed.checkpoint.metadata.{name}" for name in _DCP_CLASSES),
    # Megatron leaves the plans of its save in the metadata.
    *(f"megatron.core.dist_checkpointing.strategies.torch.MCore{it}" for it in ("Metadata", "SavePlan")),
    *(f"torch.distributed.checkpoint.planner.{name}" for name in _DCP_PLAN_CLASSES),
    "torch.distributed.checkpoint.filesystem._StoragePrefix",
    "torch._C.Generator",
)

NAMES: dict[str, Any] = {
    **{name: StandIn(name) for name in _LEFT_AS_INSTANCES},
    **{name: StandIn(name, make=make) for name, make in _MADE_FROM_ARGUMENTS.items()},
    **{name: StandIn(name, finish=finish) for name, finish in _MADE_FROM_STATE.items()},
    **{f"torch.{name}": torch_setting("dtype", name) for name in DTYPES},
}
