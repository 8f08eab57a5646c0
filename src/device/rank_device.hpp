#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "comm/mesh_context.hpp"
#include "device/copy_stream.hpp"
#include "device/host_buffer.hpp"
#include "device/idle_watch.hpp"

namespace meshckpt::internal {

/// The GPUs of the state that a mesh is saving or restoring on this rank, and the streams and pinned memory that it
/// keeps for them. For the caller's thread, though what is borrowed may end on any thread, and after the mesh.
///
/// Pinning and unpinning may wait for the whole device, so they happen only once it has been seen idle. Memory that
/// cannot be pinned is used as it is, which is slower and no less right.
class RankDevice {
 public:
  explicit RankDevice(Logger log);

  [[nodiscard]] static RankDevice& of(MeshContext& mesh);

  /// At the start of each save and restore, with the caller's stream. No GPUs for a state in host memory.
  void use(std::vector<const Gpu*> gpus, Gpu::Stream stream);
  [[nodiscard]] const std::vector<const Gpu*>& gpus() const noexcept { return gpus_; }

  /// Waits for the caller's stream, and returns whether the job's other work on the GPUs ends soon after.
  [[nodiscard]] bool falls_idle();
  [[nodiscard]] bool falls_idle_within(Seconds patience);

  /// Makes `buffer` hold `bytes` or more, pinned if the state has device tensors. Its contents may be lost.
  void fit(HostBuffer& buffer, std::int64_t bytes);
  /// Ends a buffer that may be pinned, now or once the device is idle.
  void retire(HostBuffer buffer);
  /// Scratch memory, likewise.
  [[nodiscard]] HostBuffer borrow_buffer(std::int64_t bytes);
  /// Its copies start after all that the caller's stream holds now. Giving it back waits for what it has in flight.
  [[nodiscard]] std::shared_ptr<CopyStream> borrow_stream(const Gpu& gpu);

 private:
  struct Pools;

  void pin(HostBuffer& buffer);

  Logger log_;
  std::shared_ptr<Pools> pools_;
  std::vector<const Gpu*> gpus_;
  Gpu::Stream stream_ = nullptr;
  std::map<const Gpu*, IdleWatch> idle_watches_;
  /// Nothing until this call has asked.
  std::optional<bool> is_idle_;
  bool was_busy_last_time_ = false;
  /// Pinned memory that was outgrown while a device was busy.
  std::vector<HostBuffer> outgrown_;
  /// Pinning so much is not tried again, since each try waits for the device.
  std::int64_t least_refused_bytes_ = std::numeric_limits<std::int64_t>::max();
  bool has_warned_ = false;
};

}  // namespace meshckpt::internal
