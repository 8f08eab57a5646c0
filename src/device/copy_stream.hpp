#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <utility>
#include <vector>

#include "base/lanes.hpp"
#include "base/numbers.hpp"
#include "device/gpu.hpp"
#include "device/host_buffer.hpp"
#include "geometry/view.hpp"

namespace meshckpt::internal {

/// Copies to, from and within one device's memory, in order, on a stream of their own. Casts and transpositions happen
/// on the host, in bounce buffers that take turns: several threads empty those while the device fills the next ones.
/// One thread at a time may use it.
class CopyStream {
 public:
  /// Stands for all that was queued before it was made. 0 stands for nothing.
  using Ticket = std::int64_t;

  static constexpr std::size_t bounce_buffers = 16;
  /// Of all bounce buffers together.
  static constexpr std::int64_t usual_bounce_bytes = 32 * mib;

  explicit CopyStream(const Gpu& gpu);
  ~CopyStream() { abandon(); }
  CopyStream(const CopyStream&) = delete;
  CopyStream& operator=(const CopyStream&) = delete;

  [[nodiscard]] const Gpu& gpu() const noexcept { return gpu_; }

  /// With nothing in flight. Copies between the host and the device need it, unless both sides are dense and alike.
  void bounce_through(HostBuffer memory);

  /// Later copies start after all that `stream` holds now.
  void follow(Gpu::Stream stream);
  void follow(CopyStream& other);
  /// The stream, for work that must be in order with the copies. The next ticket covers it.
  [[nodiscard]] Gpu::Stream for_other_work();

  /// At least one view is in device memory; if both are, their dtypes are equal. Host memory may be read or written
  /// from now until a later ticket is done, so it is not ordered with other copies of this stream.
  void copy(const View& from, const View& to);
  void zero(const View& view);

  [[nodiscard]] Ticket mark();
  [[nodiscard]] bool is_done(Ticket ticket);
  void wait(Ticket ticket);
  void finish() { wait(mark()); }
  /// Returns once the device and the threads have let go of all memory, and drops what is left for the host to do.
  void abandon() noexcept;

 private:
  /// The copies between two marks.
  struct Batch {
    Gpu::Owned<CUevent_st> event;
    /// Waits for the event, and moves what has arrived in a bounce buffer to its place.
    Job on_host;
  };

  void queue(const View& from, const View& to);
  void flush();
  void copy_through_bounce(const View& from, const View& to);
  [[nodiscard]] std::int64_t bounce_bytes() const { return bounce_memory_.size() / std::int64_t{bounce_buffers}; }
  [[nodiscard]] std::byte* reserve_bounce(std::int64_t bytes);
  void retire_oldest();
  [[nodiscard]] Ticket newest() const noexcept { return done_ + static_cast<Ticket>(marked_.size()); }

  const Gpu& gpu_;
  Gpu::Owned<CUstream_st> stream_;
  Gpu::Owned<CUevent_st> handover_;
  std::vector<Gpu::Owned<CUevent_st>> spare_events_;
  HostBuffer bounce_memory_;
  std::array<Ticket, bounce_buffers> bounce_free_after_ = {};
  /// The one that is being filled, and how far.
  std::size_t bounce_ = 0;
  std::int64_t bounce_used_ = 0;
  /// Small copies reach CUDA together.
  std::vector<DeviceCopy> held_back_;
  std::int64_t held_back_bytes_ = 0;
  /// Since the last mark.
  std::vector<std::pair<View, View>> host_copies_;
  bool has_unmarked_ = false;
  Lanes lanes_;
  std::deque<Batch> marked_;
  Ticket done_ = 0;
};

}  // namespace meshckpt::internal
