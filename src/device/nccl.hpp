#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "device/gpu.hpp"

namespace meshckpt::internal {

/// Device bytes for, or from, one rank of a communicator.
struct NcclMessage {
  int peer = 0;
  std::byte* data = nullptr;
  std::int64_t bytes = 0;
};

/// A communicator, and every call that meshckpt makes to NCCL. A failure throws `communication` or `out_of_memory`.
/// One thread at a time may use NCCL, on any communicator. No call here waits for another rank, unless the caller has
/// lent a blocking communicator. Destroying one may wait until the other ranks of its node destroy theirs.
class Nccl {
 public:
  /// Loads the library. Throws `unsupported` if this build or this machine lacks it.
  static void load();
  /// What the ranks of a new communicator meet under. One of them makes it.
  [[nodiscard]] static std::string new_id();
  /// Starts to join a communicator: poll `ready`. Destroying it aborts what it has in flight.
  [[nodiscard]] static std::unique_ptr<Nccl> join(const Gpu& gpu, const std::string& id, int size, int rank);
  /// Wraps the caller's `ncclComm_t`, which is never aborted or destroyed.
  [[nodiscard]] static std::unique_ptr<Nccl> borrow(void* handle);

  Nccl() = default;
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  virtual ~Nccl() = default;

  /// Whether joining has ended and the last group is on its stream. Throws an asynchronous error.
  /// The calls below need it to have returned true since.
  [[nodiscard]] virtual bool ready() const = 0;

  [[nodiscard]] virtual void* handle() const noexcept = 0;
  [[nodiscard]] virtual int size() const = 0;
  [[nodiscard]] virtual int rank() const = 0;
  [[nodiscard]] virtual const Gpu& gpu() const noexcept = 0;

  /// Starts to put one group of sends and receives on `stream`. Until `ready`, nothing else may be put there.
  virtual void launch(std::span<const NcclMessage> sends, std::span<const NcclMessage> receives,
                      Gpu::Stream stream) = 0;
};

}  // namespace meshckpt::internal
