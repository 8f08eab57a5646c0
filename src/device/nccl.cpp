#include "device/nccl.hpp"

#include "base/errors.hpp"

#ifdef MESHCKPT_NCCL_FOLDER

#include <nccl.h>

#include <algorithm>
#include <string_view>

#include "base/logger.hpp"
#include "device/shared_library.hpp"

namespace meshckpt::internal {
namespace {

struct NcclLibrary {
  SharedLibrary library = SharedLibrary::open({"libnccl.so.2"}, MESHCKPT_NCCL_FOLDER);
  MESHCKPT_BIND(library, ncclGetErrorString);
  MESHCKPT_BIND(library, ncclGetLastError);
  MESHCKPT_BIND(library, ncclGetUniqueId);
  MESHCKPT_BIND(library, ncclCommInitRankConfig);
  MESHCKPT_BIND(library, ncclCommAbort);
  MESHCKPT_BIND(library, ncclCommGetAsyncError);
  MESHCKPT_BIND(library, ncclCommCount);
  MESHCKPT_BIND(library, ncclCommUserRank);
  MESHCKPT_BIND(library, ncclCommCuDevice);
  MESHCKPT_BIND(library, ncclGroupStart);
  MESHCKPT_BIND(library, ncclGroupEnd);
  MESHCKPT_BIND(library, ncclSend);
  MESHCKPT_BIND(library, ncclRecv);

  void check(ncclResult_t result, std::string_view call) const {
    if (result == ncclSuccess || result == ncclInProgress) return;
    const char* last_error = ncclGetLastError(nullptr);
    const std::string_view detail = last_error == nullptr ? "" : last_error;
    // NCCL has no code for a full device: only its text tells.
    const bool full = result == ncclUnhandledCudaError && (detail.find("out of memory") != std::string_view::npos ||
                                                           detail.find("Failed to CUDA") != std::string_view::npos);
    fail(full ? ErrorCode::out_of_memory : ErrorCode::communication, "{} failed: {}{}{}", call,
         ncclGetErrorString(result), detail.empty() ? "" : ": ", detail);
  }
};

const NcclLibrary& nccl() {
  try {
    static const NcclLibrary* const loaded = new NcclLibrary;
    return *loaded;
  } catch (const Error& error) {
    fail(ErrorCode::unsupported, "NCCL cannot be loaded ({})", error.cause());
  }
}

#define MESHCKPT_NCCL_CALL(function, ...) nccl().check(nccl().function(__VA_ARGS__), #function)

class Communicator final : public Nccl {
 public:
  Communicator(const Gpu& gpu, ncclComm_t comm, bool owned) : gpu_(gpu), comm_(comm), owned_(owned) {}
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;

  /// `ncclCommDestroy` would wait for transfers that may never end.
  ~Communicator() override {
    if (!owned_ || comm_ == nullptr) return;
    try {
      const Gpu::Scope scope(gpu_);
      MESHCKPT_NCCL_CALL(ncclCommAbort, comm_);
    } catch (const std::exception& error) {
      Logger().warning(error.what());
    }
  }

  /// NCCL keeps the address of the handle until joining ends, so it must be this object's own.
  void join(const ncclUniqueId& id, int size, int rank) {
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
#if NCCL_VERSION_CODE >= NCCL_VERSION(2, 17, 0)
    // Each channel takes 12 MiB for each peer, and NVLink would get 32.
    config.maxCTAs = 1;
#endif
    const Gpu::Scope scope(gpu_);
    MESHCKPT_NCCL_CALL(ncclCommInitRankConfig, &comm_, size, id, rank, &config);
  }

  [[nodiscard]] bool ready() const override {
    const Gpu::Scope scope(gpu_);
    ncclResult_t state = ncclSuccess;
    MESHCKPT_NCCL_CALL(ncclCommGetAsyncError, comm_, &state);
    nccl().check(state, "NCCL");
    return state == ncclSuccess;
  }

  [[nodiscard]] void* handle() const noexcept override {
    return comm_;
  }
  [[nodiscard]] const Gpu& gpu() const noexcept override {
    return gpu_;
  }

  [[nodiscard]] int size() const override {
    int size = 0;
    MESHCKPT_NCCL_CALL(ncclCommCount, comm_, &size);
    return size;
  }

  [[nodiscard]] int rank() const override {
    int rank = 0;
    MESHCKPT_NCCL_CALL(ncclCommUserRank, comm_, &rank);
    return rank;
  }

  void launch(std::span<const NcclMessage> sends, std::span<const NcclMessage> receives, Gpu::Stream stream) override {
    const Gpu::Scope scope(gpu_);
    MESHCKPT_NCCL_CALL(ncclGroupStart);
    FirstFailure failure;
    failure.attempt([&] {
      for (const auto& [peer, data, bytes] : sends) {
        MESHCKPT_NCCL_CALL(ncclSend, data, bytes, ncclUint8, peer, comm_, stream);
      }
      for (const auto& [peer, data, bytes] : receives) {
        MESHCKPT_NCCL_CALL(ncclRecv, data, bytes, ncclUint8, peer, comm_, stream);
      }
    });
    // A group left open would swallow the caller's own NCCL calls.
    failure.always([] { MESHCKPT_NCCL_CALL(ncclGroupEnd); });
    if (failure.error()) throw Error(*failure.error());
  }

 private:
  const Gpu& gpu_;
  ncclComm_t comm_;
  bool owned_;
};

}  // namespace

void Nccl::load() {
  nccl();
}

std::string Nccl::new_id() {
  ncclUniqueId id = {};
  MESHCKPT_NCCL_CALL(ncclGetUniqueId, &id);
  return {std::begin(id.internal), std::end(id.internal)};
}

std::unique_ptr<Nccl> Nccl::join(const Gpu& gpu, const std::string& id, int size, int rank) {
  ncclUniqueId unique_id = {};
  id.copy(std::data(unique_id.internal), sizeof unique_id.internal);
  auto communicator = std::make_unique<Communicator>(gpu, nullptr, true);
  communicator->join(unique_id, size, rank);
  return communicator;
}

std::unique_ptr<Nccl> Nccl::borrow(void* handle) {
  auto* comm = static_cast<ncclComm_t>(handle);
  int device = 0;
  MESHCKPT_NCCL_CALL(ncclCommCuDevice, comm, &device);
  return std::make_unique<Communicator>(Gpu::at(device), comm, false);
}

}  // namespace meshckpt::internal

std::string meshckpt::nccl_version() {
  return fmt::format("{}.{}.{}", NCCL_MAJOR, NCCL_MINOR, NCCL_PATCH);
}

#else

namespace meshckpt::internal {
namespace {

[[noreturn]] void fail_without_nccl() {
  fail(ErrorCode::unsupported, "this build of meshckpt has no NCCL");
}

}  // namespace

void Nccl::load() {
  fail_without_nccl();
}
std::string Nccl::new_id() {
  fail_without_nccl();
}
std::unique_ptr<Nccl> Nccl::join(const Gpu& /*gpu*/, const std::string& /*id*/, int /*size*/, int /*rank*/) {
  fail_without_nccl();
}
std::unique_ptr<Nccl> Nccl::borrow(void* /*handle*/) {
  fail_without_nccl();
}

}  // namespace meshckpt::internal

std::string meshckpt::nccl_version() {
  return {};
}

#endif
