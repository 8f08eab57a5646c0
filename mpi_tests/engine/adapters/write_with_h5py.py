"""Writes the same tensors twice: in each form that h5py offers, and as safetensors to compare them with."""

import sys
from typing import Any

import h5py
import numpy as np
from safetensors.numpy import save_file

DTYPES = ["?", "i1", "u1", "<i2", ">u2", ">i4", "<u4", ">i8", "<u8", "<f2", ">f2", "<f4", ">f4", "<f8", ">f8"]
FORMS: dict[str, dict[str, Any]] = {
    "contiguous": {},
    "chunked": {"chunks": (7, 16), "maxshape": (None, None)},
    "gzip": {"compression": "gzip", "shuffle": True, "fletcher32": True},
    "lzf": {"compression": "lzf"},
    "lzf_checked": {"compression": "lzf", "shuffle": True, "fletcher32": True},
}


def main(hdf5_path: str, safetensors_path: str) -> None:
    numbers = np.random.default_rng(0).integers(0, 5, size=(301, 53))
    tensors = {}
    with h5py.File(hdf5_path, "w") as file:
        for form, options in FORMS.items():
            for i, dtype in enumerate(map(np.dtype, DTYPES)):
                file.create_dataset(f"{form}/{i}", data=numbers.astype(dtype), **options)
                tensors[f"{form}/{i}"] = numbers.astype(dtype.newbyteorder("<"))
        for form, options in {"szip": {"compression": "szip"}, "scaled": {"scaleoffset": 0}}.items():
            file.create_dataset(form, data=numbers, **options)
            tensors[form] = numbers
        file["scalar"] = tensors["scalar"] = np.array(2.5)
        file["text"] = "not a tensor"
        file["no_shape"] = h5py.Empty("f4")
    save_file(tensors, safetensors_path)


if __name__ == "__main__":
    main(*sys.argv[1:])
