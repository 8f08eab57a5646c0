"""Saves and restores CUDA arrays on the test double of the CUDA runtime, whose memory the host cannot touch."""

import ctypes
import sys
import weakref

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


class ImmutableArray(DeviceArray):
    """A test double of a JAX array on a GPU, which cannot be donated while it is exported."""

    def __dlpack__(self, stream=None):
        view = self._never_read.view()
        view.flags.writeable = False
        self.export = weakref.ref(view)
        capsule = view.__dlpack__(max_version=(1, 0))
        after_the_header_and_the_data_pointer = capsule_pointer(capsule, b"dltensor_versioned") + 40
        (ctypes.c_int32 * 2).from_address(after_the_header_and_the_data_pointer)[:] = self.__dlpack_device__()
        return capsule

    def donate(self):
        assert self.export() is None, "the array is still exported"
        assert cuda.cudaMemsetAsync(self.address, 0, ctypes.c_size_t(self._never_read.nbytes), None) == 0
        assert not self.values().any()


mesh = meshckpt.Mesh(min_nccl_bytes=0)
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
assert checkpointer.last_restore_report().transport == ("nccl" if meshckpt.nccl_version() else "mpi")
assert (checkpointer.last_restore_report().device_bytes > 0) == bool(meshckpt.nccl_version())

# Two devices in each process, as JAX has it.
large = np.arange(4 << 22, dtype="f4").reshape(4, -1)
halves = {}
for row in (2 * mesh.rank, 2 * mesh.rank + 1):
    assert cuda.cudaSetDevice(row) == 0
    halves[row] = ImmutableArray(large[row : row + 1], row)
pieces = [(meshckpt.Box((row, 0), (1, large.shape[1])), array) for row, array in halves.items()]
state = {"w": meshckpt.Tensor.pieces(large.shape, pieces)}
with meshckpt.Checkpointer("donated", mesh=mesh, borrow=True) as checkpointer:
    checkpointer.prepare(state)
    checkpointer.save(1, state)
    for row, array in halves.items():
        assert cuda.cudaSetDevice(row) == 0
        array.donate()
assert np.array_equal(meshckpt.open(checkpointer.path(1))["w"][:], large)
