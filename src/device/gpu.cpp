#include "device/gpu.hpp"

#include "base/errors.hpp"

#ifdef MESHCKPT_CUDA_FOLDER

#include <cuda.h>
#include <cuda_runtime_api.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <map>
#include <mutex>
#include <string_view>
#include <vector>

#include "base/logger.hpp"
#include "base/text.hpp"
#include "device/shared_library.hpp"

namespace meshckpt::internal {
namespace {

constexpr const char* driver_soname = "libcuda.so.1";

/// The calls below are the same in CUDA 12 and 13, so a framework's runtime of either version serves.
struct Runtime {
  SharedLibrary library =
      SharedLibrary::open({fmt::format("libcudart.so.{}", CUDART_VERSION / 1000), "libcudart.so.13", "libcudart.so.12"},
                          MESHCKPT_CUDA_FOLDER);
  MESHCKPT_BIND(library, cudaGetErrorString);
  MESHCKPT_BIND(library, cudaGetLastError);
  MESHCKPT_BIND(library, cudaGetDeviceCount);
  MESHCKPT_BIND(library, cudaGetDevice);
  MESHCKPT_BIND(library, cudaDeviceGetPCIBusId);
  MESHCKPT_BIND(library, cudaDeviceSynchronize);
  MESHCKPT_BIND(library, cudaThreadExchangeStreamCaptureMode);
  MESHCKPT_BIND(library, cudaMemGetInfo);
  MESHCKPT_BIND(library, cudaMalloc);
  MESHCKPT_BIND(library, cudaFree);
  MESHCKPT_BIND(library, cudaHostAlloc);
  MESHCKPT_BIND(library, cudaFreeHost);
  MESHCKPT_BIND(library, cudaHostRegister);
  MESHCKPT_BIND(library, cudaHostUnregister);
  MESHCKPT_BIND(library, cudaStreamCreateWithFlags);
  MESHCKPT_BIND(library, cudaStreamDestroy);
  MESHCKPT_BIND(library, cudaStreamSynchronize);
  MESHCKPT_BIND(library, cudaStreamWaitEvent);
  MESHCKPT_BIND(library, cudaEventCreateWithFlags);
  MESHCKPT_BIND(library, cudaEventDestroy);
  MESHCKPT_BIND(library, cudaEventRecord);
  MESHCKPT_BIND(library, cudaEventQuery);
  MESHCKPT_BIND(library, cudaEventSynchronize);
  MESHCKPT_BIND(library, cudaMemcpyAsync);
  MESHCKPT_BIND(library, cudaMemcpy2DAsync);
  MESHCKPT_BIND(library, cudaMemcpy3DAsync);
  MESHCKPT_BIND(library, cudaMemsetAsync);
  MESHCKPT_BIND(library, cudaMemset2DAsync);

  /// Also clears the thread's last error, which the caller's next check of a kernel launch would take for its own.
  void check(cudaError_t result, std::string_view call) const {
    if (result == cudaSuccess) return;
    static_cast<void>(cudaGetLastError());
    fail(result == cudaErrorMemoryAllocation ? ErrorCode::out_of_memory : ErrorCode::device, "{} failed: {}", call,
         cudaGetErrorString(result));
  }
};

/// For what the runtime cannot do without making a context or changing the thread's device.
struct Driver {
  SharedLibrary library = SharedLibrary::open({driver_soname});
  MESHCKPT_BIND(library, cuGetErrorString);
  MESHCKPT_BIND(library, cuDeviceGet);
  MESHCKPT_BIND(library, cuDeviceGetAttribute);
  MESHCKPT_BIND(library, cuDevicePrimaryCtxRetain);
  MESHCKPT_BIND(library, cuCtxGetCurrent);
  MESHCKPT_BIND(library, cuCtxPushCurrent);
  MESHCKPT_BIND(library, cuCtxPopCurrent);
  MESHCKPT_BIND(library, cuPointerGetAttributes);
#if CUDA_VERSION >= 13000
  MESHCKPT_BIND_IF_PRESENT(library, cuMemcpyBatchAsync);
#endif

  void check(CUresult result, std::string_view call) const {
    if (result == CUDA_SUCCESS) return;
    const char* reason = nullptr;
    if (cuGetErrorString(result, &reason) != CUDA_SUCCESS) reason = "unknown error";
    fail(result == CUDA_ERROR_OUT_OF_MEMORY ? ErrorCode::out_of_memory : ErrorCode::device, "{} failed: {}", call,
         reason);
  }
};

struct Cuda {
  Runtime runtime;
  int devices = [this] {
    int count = 0;
    runtime.check(runtime.cudaGetDeviceCount(&count), "cudaGetDeviceCount");
    return count;
  }();
  Driver driver;
};

/// Never destroyed, since a static `Mesh` may free its buffers after any other static has gone.
const Cuda& cuda() {
  try {
    static const Cuda* const loaded = new Cuda;
    return *loaded;
  } catch (const Error& error) {
    fail(ErrorCode::unsupported, "this process cannot use a GPU ({})", error.cause());
  }
}

cudaMemcpyKind direction(const Pitched& from, const Pitched& to) {
  if (from.memory == Memory::host) return cudaMemcpyHostToDevice;
  return to.memory == Memory::host ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice;
}

bool is_one_row_to_host(const DeviceCopy& copy) {
  return copy.to.memory == Memory::host && copy.extent.height == 1 && copy.extent.depth == 1;
}

cudaPitchedPtr pitched_pointer(const Pitched& place) {
  const auto pitch = static_cast<std::size_t>(place.pitch);
  return {place.data, pitch, pitch, static_cast<std::size_t>(place.rows)};
}

// The temporary scope lasts until the call has been checked.
#define MESHCKPT_CUDA_CALL(function, ...) \
  (static_cast<void>(Scope(*this)), runtime_.check(runtime_.function(__VA_ARGS__), #function))

class CudaGpu final : public Gpu {
 public:
  explicit CudaGpu(int index) : index_(index) {
    CUdevice device = 0;
    driver_.check(driver_.cuDeviceGet(&device, index), "cuDeviceGet");
    driver_.check(driver_.cuDeviceGetAttribute(&reaches_pinned_addresses_,
                                               CU_DEVICE_ATTRIBUTE_CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, device),
                  "cuDeviceGetAttribute");
    driver_.check(driver_.cuDevicePrimaryCtxRetain(&context_, device), "cuDevicePrimaryCtxRetain");
  }

  [[nodiscard]] int index() const noexcept override { return index_; }

  [[nodiscard]] std::string bus_id() const override {
    std::array<char, 32> id = {};
    MESHCKPT_CUDA_CALL(cudaDeviceGetPCIBusId, id.data(), static_cast<int>(id.size()), index_);
    return id.data();
  }

  [[nodiscard]] std::int64_t free_bytes() const override {
    std::size_t free = 0;
    std::size_t total = 0;
    MESHCKPT_CUDA_CALL(cudaMemGetInfo, &free, &total);
    return static_cast<std::int64_t>(free);
  }

  [[nodiscard]] Owned<std::byte> allocate(std::int64_t bytes) const override {
    const Scope scope(*this);
    void* data = nullptr;
    runtime_.check(runtime_.cudaMalloc(&data, bytes),
                   fmt::format("cudaMalloc of {} on device {}", format_bytes(bytes), index_));
    return own(static_cast<std::byte*>(data), runtime_.cudaFree, "cudaFree");
  }

  [[nodiscard]] Owned<std::byte> allocate_pinned(std::int64_t bytes) const override {
    const Scope scope(*this);
    void* data = nullptr;
    runtime_.check(runtime_.cudaHostAlloc(&data, bytes, cudaHostAllocPortable),
                   fmt::format("cudaHostAlloc of {}", format_bytes(bytes)));
    return own(static_cast<std::byte*>(data), runtime_.cudaFreeHost, "cudaFreeHost");
  }

  [[nodiscard]] Owned<std::byte> pin(const Owned<std::byte>& memory, std::int64_t bytes) const override {
    MESHCKPT_CUDA_CALL(cudaHostRegister, memory.get(), bytes, cudaHostRegisterPortable);
    // Pages that stay registered must stay mapped, or copies to whatever is mapped there next would miss it.
    const auto unpin = [this, mapping = new Owned<std::byte>(memory)](std::byte* data) {
      const cudaError_t result = runtime_.cudaHostUnregister(data);
      if (result == cudaSuccess) delete mapping;
      return result;
    };
    return own(memory.get(), unpin, "cudaHostUnregister");
  }

  [[nodiscard]] Owned<CUstream_st> create_stream() const override {
    Stream stream = nullptr;
    MESHCKPT_CUDA_CALL(cudaStreamCreateWithFlags, &stream, cudaStreamNonBlocking);
    return own(stream, runtime_.cudaStreamDestroy, "cudaStreamDestroy");
  }

  [[nodiscard]] Owned<CUevent_st> create_event() const override {
    Event event = nullptr;
    MESHCKPT_CUDA_CALL(cudaEventCreateWithFlags, &event, cudaEventDisableTiming | cudaEventBlockingSync);
    return own(event, runtime_.cudaEventDestroy, "cudaEventDestroy");
  }

  void stop_freeing() const noexcept override { frees_ = false; }

  void copy_all(std::span<const DeviceCopy> copies, Stream stream) const override {
    const Scope scope(*this);
    while (!copies.empty()) {
      const std::span<const DeviceCopy> run(copies.begin(),
                                            std::find_if_not(copies.begin() + 1, copies.end(), [&](const auto& next) {
                                              return is_one_row_to_host(copies.front()) && is_one_row_to_host(next);
                                            }));
      if (run.size() == 1 || !queue_as_batch(run, stream)) {
        for (const DeviceCopy& one : run) queue(one, stream);
      }
      copies = copies.subspan(run.size());
    }
  }

  void zero(const Pitched& to, const Extent& extent, Stream stream) const override {
    if (extent.height > 1) {
      MESHCKPT_CUDA_CALL(cudaMemset2DAsync, to.data, to.pitch, 0, extent.width, extent.height, stream);
    } else {
      MESHCKPT_CUDA_CALL(cudaMemsetAsync, to.data, 0, extent.width, stream);
    }
  }

  void record(Event event, Stream stream) const override { MESHCKPT_CUDA_CALL(cudaEventRecord, event, stream); }

  void order_after(Event event, Stream stream) const override {
    MESHCKPT_CUDA_CALL(cudaStreamWaitEvent, stream, event, 0);
  }

  [[nodiscard]] bool is_done(Event event) const override {
    const Scope scope(*this);
    const cudaError_t result = runtime_.cudaEventQuery(event);
    if (result == cudaErrorNotReady) {
      static_cast<void>(runtime_.cudaGetLastError());
      return false;
    }
    runtime_.check(result, "cudaEventQuery");
    return true;
  }

  void wait(Event event) const override { MESHCKPT_CUDA_CALL(cudaEventSynchronize, event); }
  void wait(Stream stream) const override { MESHCKPT_CUDA_CALL(cudaStreamSynchronize, stream); }
  void wait_until_idle() const override { MESHCKPT_CUDA_CALL(cudaDeviceSynchronize); }

 private:
  /// Within a scope. CUDA may refuse a pitch that it did not choose: then the slices or the rows go one by one.
  void queue(const DeviceCopy& copy, Stream stream) const {  // NOLINT(misc-no-recursion): twice at most
    const auto& [from, to, extent] = copy;
    const cudaMemcpyKind kind = direction(from, to);
    const bool has_slices = extent.depth > 1;
    if (!has_slices && extent.height == 1) {
      return runtime_.check(runtime_.cudaMemcpyAsync(to.data, from.data, extent.width, kind, stream),
                            "cudaMemcpyAsync");
    }
    cudaMemcpy3DParms box = {};
    box.srcPtr = pitched_pointer(from);
    box.dstPtr = pitched_pointer(to);
    box.extent = {static_cast<std::size_t>(extent.width), static_cast<std::size_t>(extent.height),
                  static_cast<std::size_t>(extent.depth)};
    box.kind = kind;
    const cudaError_t result = has_slices ? runtime_.cudaMemcpy3DAsync(&box, stream)
                                          : runtime_.cudaMemcpy2DAsync(to.data, to.pitch, from.data, from.pitch,
                                                                       extent.width, extent.height, kind, stream);
    if (result != cudaErrorInvalidPitchValue && result != cudaErrorInvalidValue) {
      return runtime_.check(result, has_slices ? "cudaMemcpy3DAsync" : "cudaMemcpy2DAsync");
    }
    static_cast<void>(runtime_.cudaGetLastError());
    DeviceCopy part{from, to, {extent.width, has_slices ? extent.height : 1}};
    for (std::int64_t left = has_slices ? extent.depth : extent.height; left > 0; --left) {
      queue(part, stream);
      part.from.data += from.pitch * (has_slices ? from.rows : 1);
      part.to.data += to.pitch * (has_slices ? to.rows : 1);
    }
  }

  /// Within a scope: one call for many rows. False before CUDA 13, or if the driver lacks or refuses it.
  [[nodiscard]] bool queue_as_batch([[maybe_unused]] std::span<const DeviceCopy> rows,
                                    [[maybe_unused]] Stream stream) const {
#if CUDA_VERSION >= 13000
    if (driver_.cuMemcpyBatchAsync == nullptr || reaches_pinned_addresses_ == 0) return false;
    std::vector<CUdeviceptr> targets;
    std::vector<CUdeviceptr> sources;
    std::vector<std::size_t> sizes;
    for (const DeviceCopy& row : rows) {
      targets.push_back(reinterpret_cast<CUdeviceptr>(row.to.data));
      sources.push_back(reinterpret_cast<CUdeviceptr>(row.from.data));
      sizes.push_back(row.extent.width);
    }
    CUmemcpyAttributes in_stream_order = {};
    in_stream_order.srcAccessOrder = CU_MEMCPY_SRC_ACCESS_ORDER_STREAM;
    std::size_t from_first = 0;
    const CUresult result = driver_.cuMemcpyBatchAsync(targets.data(), sources.data(), sizes.data(), rows.size(),
                                                       &in_stream_order, &from_first, 1, stream);
    if (result == CUDA_ERROR_NOT_SUPPORTED || result == CUDA_ERROR_INVALID_VALUE) return false;
    driver_.check(result, "cuMemcpyBatchAsync");
    return true;
#else
    return false;
#endif
  }

  /// In the relaxed mode, a background save does not spoil a CUDA graph that the training thread is capturing.
  [[nodiscard]] int enter() const override {
    driver_.check(driver_.cuCtxPushCurrent(context_), "cuCtxPushCurrent");
    cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
    const cudaError_t result = runtime_.cudaThreadExchangeStreamCaptureMode(&mode);
    if (result != cudaSuccess) pop_context();
    runtime_.check(result, "cudaThreadExchangeStreamCaptureMode");
    return mode;
  }

  void leave(int capture_mode) const noexcept override {
    auto mode = static_cast<cudaStreamCaptureMode>(capture_mode);
    clean_up([&] {
      runtime_.check(runtime_.cudaThreadExchangeStreamCaptureMode(&mode), "cudaThreadExchangeStreamCaptureMode");
    });
    pop_context();
  }

  void pop_context() const noexcept {
    CUcontext popped = nullptr;
    clean_up([&] { driver_.check(driver_.cuCtxPopCurrent(&popped), "cuCtxPopCurrent"); });
  }

  template <class T, class Free>
  [[nodiscard]] Owned<T> own(T* resource, Free free, const char* call) const {
    return Owned<T>(resource, [this, free, call](T* owned) {
      if (!frees_ || getpid() != process_) return;
      clean_up([&] {
        const Scope scope(*this);
        runtime_.check(free(owned), call);
      });
    });
  }

  /// Prints what `work` throws, unless the process is exiting and CUDA has gone first.
  template <class Work>
  void clean_up(const Work& work) const noexcept {
    try {
      work();
    } catch (const std::exception& error) {
      int count = 0;
      if (runtime_.cudaGetDeviceCount(&count) != cudaErrorCudartUnloading) Logger().warning(error.what());
    }
  }

  const Runtime& runtime_ = cuda().runtime;
  const Driver& driver_ = cuda().driver;
  int index_;
  CUcontext context_ = nullptr;
  /// Where it is 0, a batch into memory that `pin` has pinned can fault and lose the context.
  int reaches_pinned_addresses_ = 0;
  mutable std::atomic<bool> frees_ = true;
  /// CUDA does not work in a forked child.
  pid_t process_ = getpid();
};

}  // namespace

int Gpu::count() {
  return cuda().devices;
}

const Gpu& Gpu::at(int index) {
  if (index < 0 || index >= count()) {
    fail(ErrorCode::invalid_argument, "there is no CUDA device {}: this process sees {}", index, count());
  }
  static std::mutex mutex;
  static auto* const gpus = new std::map<int, CudaGpu>;
  const std::scoped_lock lock(mutex);
  return gpus->try_emplace(index, index).first->second;
}

std::optional<int> Gpu::chosen() {
  const auto& [runtime, devices, driver] = cuda();
  CUcontext context = nullptr;
  driver.check(driver.cuCtxGetCurrent(&context), "cuCtxGetCurrent");
  if (context == nullptr) return std::nullopt;
  int device = 0;
  runtime.check(runtime.cudaGetDevice(&device), "cudaGetDevice");
  return device;
}

std::optional<DeviceAddress> Gpu::locate(const void* address) {
  const Driver& driver = cuda().driver;
  unsigned type = 0;
  unsigned managed = 0;
  int device = 0;
  std::array names = {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
                      CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL};
  std::array<void*, 3> values = {&type, &managed, &device};
  const CUresult result =
      driver.cuPointerGetAttributes(names.size(), names.data(), values.data(), reinterpret_cast<CUdeviceptr>(address));
  if (result == CUDA_ERROR_INVALID_CONTEXT) return std::nullopt;  // no context knows the address
  driver.check(result, "cuPointerGetAttributes");
  if (type != CU_MEMORYTYPE_DEVICE && managed == 0) return std::nullopt;
  return DeviceAddress{device, managed != 0};
}

bool Gpu::in_use() noexcept {
  // Every save asks, and a search for the driver is slow.
  static std::atomic<std::uint64_t> loads_without_driver = 0;
  try {
    const std::uint64_t loads = SharedLibrary::loads_so_far();
    if (loads == loads_without_driver) return false;
    if (!SharedLibrary::loaded({driver_soname})) {
      loads_without_driver = loads;
      return false;
    }
    CUcontext context = nullptr;
    return Driver().cuCtxGetCurrent(&context) == CUDA_SUCCESS && count() > 0;  // it fails before cuInit
  } catch (const std::exception&) {
    return false;
  }
}

}  // namespace meshckpt::internal

std::string meshckpt::cuda_version() {
  return fmt::format("{}.{}", CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10);
}

#else

namespace meshckpt::internal {
namespace {

[[noreturn]] void fail_without_cuda() {
  fail(ErrorCode::unsupported, "this build of meshckpt has no CUDA (build it with -DMESHCKPT_CUDA=ON)");
}

}  // namespace

int Gpu::count() {
  fail_without_cuda();
}
const Gpu& Gpu::at(int /*index*/) {
  fail_without_cuda();
}
std::optional<int> Gpu::chosen() {
  fail_without_cuda();
}
std::optional<DeviceAddress> Gpu::locate(const void* /*address*/) {
  fail_without_cuda();
}
bool Gpu::in_use() noexcept {
  return false;
}

}  // namespace meshckpt::internal

std::string meshckpt::cuda_version() {
  return {};
}

#endif

int meshckpt::device_count() noexcept {
  try {
    return internal::Gpu::count();
  } catch (const std::exception&) {
    return 0;
  }
}
