#pragma once

#include <cstdint>
#include <memory>

#include "comm/mesh_context.hpp"
#include "device/copy_stream.hpp"
#include "device/host_buffer.hpp"
#include "geometry/view.hpp"

namespace meshckpt::internal {

class DevicePools;

/// Copies between views wherever they live, for one operation and one thread at a time. Work on device memory may still
/// run when a call returns, but not once a call has thrown or the copier has ended.
class Copier {
 public:
  using Ticket = CopyStream::Ticket;

  /// For host memory only.
  Copier() = default;
  /// On the caller's thread, for the state that `RankDevice` was last told of. Work on the device starts after all that
  /// `stream`, the caller's `cudaStream_t`, holds now.
  Copier(MeshContext& mesh, void* stream);

  /// Casts if the dtypes differ, except within a device.
  void copy(const View& from, const View& to, NextRead next_read = NextRead::soon);
  void zero(const View& view);

  /// Stands for all work so far.
  [[nodiscard]] Ticket mark();
  void wait(Ticket ticket);
  void finish() { wait(mark()); }
  /// After a failure: returns once no work is running, whatever has become of it.
  void abandon() noexcept;

  /// Scratch memory, which is pinned if the state has device tensors.
  [[nodiscard]] HostBuffer host_buffer(std::int64_t bytes) const;
  /// For a state with device tensors.
  [[nodiscard]] CopyStream& stream() const;

 private:
  template <class Work>
  auto on_device(Work work);

  std::shared_ptr<DevicePools> pools_;
  std::shared_ptr<CopyStream> stream_;
};

}  // namespace meshckpt::internal
