#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "comm/mesh_context.hpp"
#include "device/copy_stream.hpp"
#include "device/host_buffer.hpp"

namespace meshckpt::internal {

/// Streams and pinned memory of one GPU, kept between saves since making them may wait for the whole device.
/// Any thread may borrow. What is borrowed comes back when its last owner ends, and keeps the pools alive until then.
class DevicePools : public std::enable_shared_from_this<DevicePools> {
 public:
  explicit DevicePools(const Gpu& gpu) : gpu_(gpu) {}

  [[nodiscard]] const Gpu& gpu() const noexcept { return gpu_; }
  [[nodiscard]] HostBuffer borrow_pinned(std::int64_t bytes);
  /// Giving it back waits for what it has in flight.
  [[nodiscard]] std::shared_ptr<CopyStream> borrow_stream();

 private:
  const Gpu& gpu_;
  std::mutex mutex_;
  std::multimap<std::int64_t, Gpu::Owned<std::byte>> pinned_;
  std::vector<std::shared_ptr<CopyStream>> streams_;
};

/// The GPU of the state that a mesh is saving or restoring on this rank. For the caller's thread.
class RankDevice {
 public:
  [[nodiscard]] static RankDevice& of(MeshContext& mesh);

  /// At the start of each save and restore: null for a state in host memory.
  void use(const Gpu* gpu);
  /// Both are null for a state in host memory.
  [[nodiscard]] const Gpu* gpu() const noexcept { return in_use_ ? &pools_->gpu() : nullptr; }
  [[nodiscard]] std::shared_ptr<DevicePools> pools() const { return in_use_ ? pools_ : nullptr; }

  /// Memory to keep across saves: pinned if the state has device tensors, and not pooled.
  [[nodiscard]] HostBuffer staging_buffer(std::int64_t bytes) const;

 private:
  std::shared_ptr<DevicePools> pools_;
  bool in_use_ = false;
};

}  // namespace meshckpt::internal
