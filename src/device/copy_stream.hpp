#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "base/numbers.hpp"
#include "device/gpu.hpp"
#include "geometry/view.hpp"

namespace meshckpt::internal {

/// Copies to, from and within one device's memory, in order, on a stream of their own. Casts and transpositions happen
/// on the host, in two pinned buffers that take turns. One thread at a time may use it.
class CopyStream {
 public:
  /// Stands for all that was queued before it was made. 0 stands for nothing.
  using Ticket = std::int64_t;

  explicit CopyStream(const Gpu& gpu, std::int64_t bounce_bytes = 4 * mib);
  ~CopyStream() { abandon(); }
  CopyStream(const CopyStream&) = delete;
  CopyStream& operator=(const CopyStream&) = delete;

  [[nodiscard]] const Gpu& gpu() const noexcept { return gpu_; }

  /// Later copies start after all that `stream` holds now.
  void follow(Gpu::Stream stream);
  void follow(const CopyStream& other) { follow(other.stream_.get()); }
  /// The stream, for work that must be in order with the copies. The next ticket covers it.
  [[nodiscard]] Gpu::Stream for_other_work() noexcept;

  /// At least one view is in device memory; if both are, their dtypes are equal. Host memory may be read or written
  /// from now until a later ticket is done, so it is not ordered with other copies of this stream.
  void copy(const View& from, const View& to);
  void zero(const View& view);

  [[nodiscard]] Ticket mark();
  [[nodiscard]] bool is_done(Ticket ticket);
  void wait(Ticket ticket);
  void finish() { wait(mark()); }
  /// After a failure: returns once the device has let go of all memory, and drops what is left for the host to do.
  void abandon() noexcept;

 private:
  /// The copies between two marks, and what the host does once they are done.
  struct Batch {
    Gpu::Owned<CUevent_st> event;
    std::vector<std::pair<View, View>> host_copies;
  };
  struct Bounce {
    Gpu::Owned<std::byte> memory;
    Ticket free_after = 0;
  };

  void queue(const View& from, const View& to);
  void copy_through_bounce(const View& from, const View& to);
  [[nodiscard]] std::byte* reserve_bounce(std::int64_t bytes);
  void retire_oldest();
  [[nodiscard]] Ticket newest() const noexcept { return done_ + static_cast<Ticket>(marked_.size()); }

  const Gpu& gpu_;
  std::int64_t bounce_bytes_;
  Gpu::Owned<CUstream_st> stream_;
  Gpu::Owned<CUevent_st> handover_;
  std::vector<Gpu::Owned<CUevent_st>> spare_events_;
  std::array<Bounce, 2> bounces_;
  std::int64_t bounce_used_ = 0;  ///< Of the first, which is the one being filled.
  std::deque<Batch> marked_;
  Batch open_;
  bool has_unmarked_ = false;
  Ticket done_ = 0;
};

}  // namespace meshckpt::internal
