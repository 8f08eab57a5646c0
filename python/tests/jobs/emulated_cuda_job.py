"""Saves and restores CUDA arrays on the test double of the CUDA runtime, whose memory the host cannot touch."""

import ctypes
import sys

import numpy as np

import meshckpt

HOST_TO_DEVICE, DEVICE_TO_HOST = 1, 2
DLPACK_CUDA = 2

cuda = ctypes.CDLL(sys.argv[1])
assert meshckpt.cuda_version()
assert meshckpt.device_count() > 0
capsule_pointer = ctypes.pythonapi.PyCapsule_GetPointer
capsule_pointer.restype, capsule_pointer.argtypes = ctypes.c_void_p, [ctypes.py_object, ctypes.c_char_p]


class DeviceArray:
    """Offers device memory through DLPack, as CuPy does."""

    def __init__(self, values, device):
        self.device, self.address, self.streams = device, ctypes.c_void_p(), []
        assert cuda.cudaMalloc(ctypes.byref(self.address), ctypes.c_size_t(values.nbytes)) == 0
        assert cuda.cudaMemcpy(self.address, values.ctypes, ctypes.c_size_t(values.nbytes), HOST_TO_DEVICE) == 0
        self._never_read = np.ctypeslib.as_array(
            ctypes.cast(self.address, ctypes.POINTER(ctypes.c_float)), values.shape
        )

    def __dlpack_device__(self):
        return DLPACK_CUDA, self.device

    def __dlpack__(self, stream=None):
        self.streams.append(stream)
        capsule = self._never_read.__dlpack__()
        after_the_data_pointer = capsule_pointer(capsule, b"dltensor") + ctypes.sizeof(ctypes.c_void_p)
        (ctypes.c_int32 * 2).from_address(after_the_data_pointer)[:] = self.__dlpack_device__()
        return capsule

    def values(self):
        host = np.empty(self._never_read.shape, "f4")
        assert cuda.cudaMemcpy(host.ctypes, self.address, ctypes.c_size_t(host.nbytes), DEVICE_TO_HOST) == 0
        return host


mesh = meshckpt.Mesh()
assert mesh.device() == mesh.rank
assert cuda.cudaSetDevice(mesh.rank) == 0
whole = np.arange(300 * 200, dtype="f4").reshape(300, 200)
columns = DeviceArray(whole[mesh.local_box(whole.shape, "-, ranks").index].copy(), mesh.rank)
box = mesh.local_box(whole.shape, "ranks")
rows = DeviceArray(np.zeros(box.shape, "f4"), mesh.rank)

with meshckpt.Checkpointer("run", mesh=mesh, borrow=True) as checkpointer:
    checkpointer.save(1, {"w": meshckpt.Tensor.sharded(columns, whole.shape, "-, ranks")})
    checkpointer.restore({"w": meshckpt.Tensor.sharded(rows, whole.shape, "ranks")})

assert np.array_equal(meshckpt.open(checkpointer.path(1))["w"][:], whole)
assert np.array_equal(rows.values(), whole[box.index])
assert columns.streams == rows.streams == [1]
