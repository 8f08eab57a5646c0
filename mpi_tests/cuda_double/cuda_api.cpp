// The double's side of the CUDA runtime and driver. The parameters keep the names that NVIDIA's headers give them.

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <array>
#include <cstdio>
#include <cstring>
#include <utility>

#include "cuda_double/machine.hpp"

namespace cuda_double {
namespace {

thread_local cudaError_t last_error = cudaSuccess;
thread_local cudaStreamCaptureMode capture_mode = cudaStreamCaptureModeGlobal;
/// A context's handle is the address of its device's element.
std::array<char, 8> context_handles;

cudaError_t runtime_call(const char* name, const std::function<void(Machine&)>& body) {
  Machine& machine = Machine::get();
  const std::scoped_lock lock(machine.mutex);
  try {
    if (machine.visible.empty()) throw Refusal{Refusal::Kind::no_device};
    machine.initialised = true;
    ++machine.used.runtime_and_driver_calls;
    const std::optional<Fault> fault = machine.fault_for(name);
    if (fault == Fault::ignored) return cudaSuccess;
    if (fault || machine.context_lost) throw Refusal{Refusal::Kind::injected};
    body(machine);
    return cudaSuccess;
  } catch (const Refusal& refusal) {
    constexpr std::array codes = {cudaErrorInvalidValue, cudaErrorLaunchFailure, cudaErrorMemoryAllocation,
                                  cudaErrorNoDevice, cudaErrorInvalidPitchValue};
    return last_error = codes.at(static_cast<int>(refusal.kind));
  }
}

CUresult driver_call(const char* name, const std::function<void(Machine&)>& body) {
  Machine& machine = Machine::get();
  const std::scoped_lock lock(machine.mutex);
  if (!machine.initialised) return CUDA_ERROR_NOT_INITIALIZED;
  ++machine.used.runtime_and_driver_calls;
  if (machine.fault_for(name)) return CUDA_ERROR_LAUNCH_FAILED;
  try {
    body(machine);
    return CUDA_SUCCESS;
  } catch (const Refusal&) {
    return CUDA_ERROR_INVALID_VALUE;
  }
}

void require_device(Machine& machine, int device) {
  machine.require(device >= 0 && std::cmp_less(device, machine.visible.size()), "no such device");
}

CUcontext context_of(int device) {
  return reinterpret_cast<CUcontext>(&context_handles.at(device));
}

Event& event_of(Machine& machine, cudaEvent_t handle) {
  machine.require(machine.events.contains(handle), "an unknown event");
  return *machine.events[handle];
}

/// `place`, with its pointer resolved.
cudaPitchedPtr resolve(Machine& machine, cudaPitchedPtr place, const cudaExtent& extent, bool on_device) {
  const bool has_rows = extent.height > 1 || extent.depth > 1;
  machine.require(!has_rows || (place.pitch >= extent.width && place.pitch <= INT32_MAX), "a pitch out of range");
  machine.require(extent.depth == 1 || place.ysize >= extent.height, "slices that overlap");
  const std::size_t span = ((extent.depth - 1) * place.ysize + extent.height - 1) * place.pitch + extent.width;
  if (!on_device) {
    const bool pinned = machine.allocation_of(place.ptr) != nullptr;
    (pinned ? machine.used.pinned_copy_bytes : machine.used.pageable_copy_bytes) +=
        static_cast<std::int64_t>(extent.width * extent.height * extent.depth);
  }
  place.ptr = machine.resolve(place.ptr, static_cast<std::int64_t>(span), on_device);
  return place;
}

std::byte* row_of(const cudaPitchedPtr& place, const cudaExtent& extent, std::size_t row) {
  return static_cast<std::byte*>(place.ptr) + (row / extent.height * place.ysize + row % extent.height) * place.pitch;
}

/// Even pageable memory is touched late: CUDA promises nothing else.
Point queue_copy(Machine& machine, cudaPitchedPtr to, cudaPitchedPtr from, cudaExtent extent, cudaMemcpyKind kind,
                 cudaStream_t stream) {
  if (extent.width * extent.height * extent.depth == 0) return {};
  machine.require(kind != cudaMemcpyDefault && kind != cudaMemcpyHostToHost, "a copy without a direction");
  if (machine.quirks.refuses_pitches && extent.height * extent.depth > 1) throw Refusal{Refusal::Kind::pitch};
  from = resolve(machine, from, extent, kind != cudaMemcpyHostToDevice);
  to = resolve(machine, to, extent, kind != cudaMemcpyDeviceToHost);
  ++machine.used.copies;
  const auto run = [=] {
    for (std::size_t row = 0; row < extent.height * extent.depth; ++row) {
      std::memcpy(row_of(to, extent, row), row_of(from, extent, row), extent.width);
    }
    return true;
  };
  Point end = machine.enqueue(machine.stream(stream), {{}, run, true});
  machine.used.devices_copying = std::max(machine.used.devices_copying, machine.devices_copying());
  return end;
}

void queue_fill(Machine& machine, cudaPitchedPtr to, int value, cudaExtent extent, cudaStream_t stream) {
  if (extent.width * extent.height == 0) return;
  to = resolve(machine, to, extent, true);
  const auto run = [=] {
    for (std::size_t row = 0; row < extent.height; ++row) std::memset(row_of(to, extent, row), value, extent.width);
    return true;
  };
  machine.enqueue(machine.stream(stream), {{}, run});
}

cudaPitchedPtr pitched(const void* data, std::size_t pitch = 0) {
  return {const_cast<void*>(data), pitch, pitch, 0};
}

}  // namespace
}  // namespace cuda_double

using namespace cuda_double;  // NOLINT(google-build-using-namespace): the functions below must be global

const char* cudaGetErrorString(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return "out of memory";
  if (error == cudaErrorNoDevice) return "no CUDA-capable device is detected";
  return error == cudaErrorLaunchFailure ? "an injected failure" : "invalid argument";
}

cudaError_t cudaGetLastError() {
  return std::exchange(last_error, cudaSuccess);
}

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  return runtime_call(__func__, [&](Machine& machine) { *count = static_cast<int>(machine.visible.size()); });
}

cudaError_t cudaGetDevice(int* device) {
  return runtime_call(__func__,
                      [&](Machine&) { *device = Machine::contexts().empty() ? 0 : Machine::contexts().back(); });
}

cudaError_t cudaSetDevice(int device) {
  return runtime_call(__func__, [&](Machine& machine) {
    require_device(machine, device);
    if (!Machine::contexts().empty()) Machine::contexts().pop_back();
    Machine::contexts().push_back(device);
    machine.used.contexts.insert(device);
  });
}

cudaError_t cudaDeviceGetPCIBusId(char* pciBusId, int len, int device) {
  return runtime_call(__func__, [&](Machine& machine) {
    require_device(machine, device);
    machine.require(std::snprintf(pciBusId, len, "0000:%02X:00.0", machine.visible[device]) < len, "a short buffer");
  });
}

cudaError_t cudaDeviceSynchronize() {
  return runtime_call(__func__, [&](Machine& machine) { machine.wait_for_device(); });
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) {
  return runtime_call(__func__, [&](Machine& machine) {
    *free = machine.free_device_bytes();
    *total = *free + machine.used.device_bytes + machine.used.nccl_bytes;
  });
}

cudaError_t cudaHostRegister(void* ptr, size_t size, unsigned int /*flags*/) {
  return runtime_call(__func__, [&](Machine& machine) { machine.pin(ptr, static_cast<std::int64_t>(size)); });
}

cudaError_t cudaHostUnregister(void* ptr) {
  return runtime_call(__func__, [&](Machine& machine) { machine.unpin(ptr); });
}

cudaError_t cudaMalloc(void** devPtr, size_t size) {
  return runtime_call(__func__, [&](Machine& machine) {
    *devPtr = machine.allocate(static_cast<std::int64_t>(size), machine.current_device());
  });
}

cudaError_t cudaHostAlloc(void** pHost, size_t size, unsigned int /*flags*/) {
  return runtime_call(__func__, [&](Machine& machine) {
    static_cast<void>(machine.current_device());
    *pHost = machine.allocate(static_cast<std::int64_t>(size), std::nullopt);
  });
}

cudaError_t cudaFree(void* devPtr) {
  return runtime_call(__func__, [&](Machine& machine) { machine.free(devPtr, true); });
}

cudaError_t cudaFreeHost(void* ptr) {
  return runtime_call(__func__, [&](Machine& machine) { machine.free(ptr, false); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* pStream, unsigned int flags) {
  return runtime_call(__func__, [&](Machine& machine) {
    *pStream = static_cast<cudaStream_t>(machine.create_stream((flags & cudaStreamNonBlocking) == 0));
  });
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine) { machine.destroy_stream(stream); });
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine) { machine.wait(machine.enqueue(machine.stream(stream), {})); });
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned int /*flags*/) {
  return runtime_call(__func__, [&](Machine& machine) {
    machine.enqueue(machine.stream(stream), {{event_of(machine, event).point}, {}});
  });
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned int /*flags*/) {
  return runtime_call(__func__, [&](Machine& machine) {
    auto made = std::make_unique<Event>(Event{machine.current_device(), {}});
    *event = reinterpret_cast<cudaEvent_t>(made.get());
    machine.events[*event] = std::move(made);
  });
}

cudaError_t cudaEventDestroy(cudaEvent_t event) {
  return runtime_call(__func__,
                      [&](Machine& machine) { machine.require(machine.events.erase(event) == 1, "an unknown event"); });
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine) {
    Event& recorded = event_of(machine, event);
    machine.require(recorded.device == machine.current_device(), "an event of another device than its stream");
    recorded = {recorded.device, machine.enqueue(machine.stream(stream), {})};
  });
}

/// The first query of work that has not run finds it not ready.
cudaError_t cudaEventQuery(cudaEvent_t event) {
  bool ready = false;
  const cudaError_t result = runtime_call(__func__, [&](Machine& machine) {
    Event& queried = event_of(machine, event);
    if (std::exchange(queried.polled, true)) {
      Machine::want(queried.point);
      machine.advance();
    }
    ready = queried.point.reached();
  });
  return result != cudaSuccess || ready ? result : last_error = cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  return runtime_call(__func__, [&](Machine& machine) { machine.wait(Point(event_of(machine, event).point)); });
}

cudaError_t cudaMemcpy(void* dst, const void* src, size_t count, cudaMemcpyKind kind) {
  return runtime_call(__func__, [&](Machine& machine) {
    machine.wait(queue_copy(machine, pitched(dst), pitched(src), {count, 1, 1}, kind, nullptr));
  });
}

cudaError_t cudaMemcpyAsync(void* dst, const void* src, size_t count, cudaMemcpyKind kind, cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine) {
    queue_copy(machine, pitched(dst), pitched(src), {count, 1, 1}, kind, stream);
  });
}

cudaError_t cudaMemcpy2DAsync(void* dst, size_t dpitch, const void* src, size_t spitch, size_t width, size_t height,
                              cudaMemcpyKind kind, cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine) {
    queue_copy(machine, pitched(dst, dpitch), pitched(src, spitch), {width, height, 1}, kind, stream);
  });
}

cudaError_t cudaMemcpy3DAsync(const cudaMemcpy3DParms* p, cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine) {
    const auto is_origin = [](const cudaPos& at) { return at.x == 0 && at.y == 0 && at.z == 0; };
    machine.require(p->srcArray == nullptr && p->dstArray == nullptr && is_origin(p->srcPos) && is_origin(p->dstPos),
                    "arrays and positions, which the double lacks");
    queue_copy(machine, p->dstPtr, p->srcPtr, p->extent, p->kind, stream);
  });
}

cudaError_t cudaMemsetAsync(void* devPtr, int value, size_t count, cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine) {
    queue_fill(machine, pitched(devPtr), value, {count, 1, 1}, stream);
  });
}

cudaError_t cudaMemset2DAsync(void* devPtr, size_t pitch, int value, size_t width, size_t height, cudaStream_t stream) {
  return runtime_call(__func__, [&](Machine& machine) {
    queue_fill(machine, pitched(devPtr, pitch), value, {width, height, 1}, stream);
  });
}

CUresult cuGetErrorString(CUresult error, const char** pStr) {
  *pStr = error == CUDA_ERROR_LAUNCH_FAILED ? "an injected failure" : "invalid argument";
  return CUDA_SUCCESS;
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return driver_call(__func__, [&](Machine& machine) {
    require_device(machine, ordinal);
    *device = ordinal;
  });
}

CUresult cuDeviceGetAttribute(int* pi, CUdevice_attribute attrib, CUdevice dev) {
  return driver_call(__func__, [&](Machine& machine) {
    require_device(machine, dev);
    machine.require(attrib == CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, "an unknown attribute");
    *pi = 1;
  });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* pctx, CUdevice dev) {
  return driver_call(__func__, [&](Machine& machine) {
    require_device(machine, dev);
    machine.used.contexts.insert(dev);
    *pctx = context_of(dev);
  });
}

CUresult cuCtxGetCurrent(CUcontext* pctx) {
  return driver_call(__func__, [&](Machine&) {
    *pctx = Machine::contexts().empty() ? nullptr : context_of(Machine::contexts().back());
  });
}

CUresult cuCtxPushCurrent(CUcontext ctx) {
  return driver_call("cuCtxPushCurrent", [&](Machine&) {
    Machine::contexts().push_back(static_cast<int>(reinterpret_cast<char*>(ctx) - context_handles.data()));
  });
}

CUresult cuCtxPopCurrent(CUcontext* pctx) {
  return driver_call("cuCtxPopCurrent", [&](Machine& machine) {
    machine.require(!Machine::contexts().empty(), "a pop without a context");
    *pctx = context_of(Machine::contexts().back());
    Machine::contexts().pop_back();
  });
}

#if CUDA_VERSION >= 13000
// The copies of a batch have no order, so the double takes them backwards.
// NOLINTBEGIN(readability-non-const-parameter, performance-no-int-to-ptr): as the header declares it
CUresult cuMemcpyBatchAsync(CUdeviceptr* dsts, CUdeviceptr* srcs, size_t* sizes, size_t count,
                            CUmemcpyAttributes* attrs, size_t* attrsIdxs, size_t numAttrs, CUstream hStream) {
  bool is_supported = true;
  const CUresult result = driver_call("cuMemcpyBatchAsync", [&](Machine& machine) {
    is_supported = !machine.quirks.refuses_batches;
    machine.require(hStream != nullptr, "a batch on the default stream");
    machine.require(numAttrs == 1 && attrsIdxs[0] == 0 && attrs->srcAccessOrder == CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
                    "a batch that is not in the order of its stream, which the double lacks");
    for (std::size_t i = count; is_supported && i-- > 0;) {
      queue_copy(machine, pitched(reinterpret_cast<void*>(dsts[i])), pitched(reinterpret_cast<void*>(srcs[i])),
                 {sizes[i], 1, 1}, cudaMemcpyDeviceToHost, hStream);
    }
  });
  return is_supported ? result : CUDA_ERROR_INVALID_VALUE;
}
// NOLINTEND(readability-non-const-parameter, performance-no-int-to-ptr)
#endif

// NOLINTNEXTLINE(readability-non-const-parameter): as the header declares it
CUresult cuPointerGetAttributes(unsigned int numAttributes, CUpointer_attribute* attributes, void** data,
                                CUdeviceptr ptr) {
  return driver_call(__func__, [&](Machine& machine) {
    const Allocation* found = machine.allocation_of(reinterpret_cast<void*>(ptr));  // NOLINT(performance-no-int-to-ptr)
    std::map<CUpointer_attribute, int> values;
    if (found != nullptr) {
      values[CU_POINTER_ATTRIBUTE_MEMORY_TYPE] = found->device ? CU_MEMORYTYPE_DEVICE : CU_MEMORYTYPE_HOST;
      values[CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL] = found->device.value_or(0);
    }
    for (unsigned i = 0; i < numAttributes; ++i) *static_cast<int*>(data[i]) = values[attributes[i]];
  });
}
