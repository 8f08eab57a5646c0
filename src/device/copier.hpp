#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "comm/mesh_context.hpp"
#include "device/copy_stream.hpp"
#include "device/host_buffer.hpp"
#include "geometry/view.hpp"

namespace meshckpt::internal {

/// Copies between views wherever they live, for one operation and one thread at a time. Each device works by itself.
/// That work may still run when a call returns, but not once a call has thrown or the copier has ended.
class Copier {
 public:
  /// One for each device.
  using Ticket = std::vector<CopyStream::Ticket>;

  /// For host memory only.
  Copier() = default;
  /// On the caller's thread, for the state that `RankDevice` was last told of. Work on a device starts after all that
  /// the caller's stream holds now.
  explicit Copier(MeshContext& mesh);

  /// Casts if the dtypes differ, except within a device. Never from one device to another.
  void copy(const View& from, const View& to, NextRead next_read = NextRead::soon);
  void zero(const View& view);

  /// Stands for all work so far.
  [[nodiscard]] Ticket mark();
  void wait(const Ticket& ticket);
  void finish() { wait(mark()); }
  /// For an operation that is bound to fail: returns once no work is running, and drops all later work on a device.
  void stop() noexcept;

  /// Scratch memory, which is pinned if the state has device tensors. On the thread that made the copier.
  [[nodiscard]] HostBuffer host_buffer(std::int64_t bytes) const;
  /// For a state on one device.
  [[nodiscard]] CopyStream& stream() const { return *streams_.at(0); }

 private:
  template <class Work>
  void on_device(Work work);
  [[nodiscard]] CopyStream& stream_for(const View& view) const;
  void abandon() noexcept;

  RankDevice* device_ = nullptr;
  std::vector<std::shared_ptr<CopyStream>> streams_;
  bool is_stopped_ = false;
};

}  // namespace meshckpt::internal
