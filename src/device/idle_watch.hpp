#pragma once

#include <future>

#include "comm/watchdog.hpp"
#include "device/gpu.hpp"

namespace meshckpt::internal {

/// Tells whether all work on a GPU comes to an end. It may never: a pipeline stage posts a receive long before the
/// send, which may come only after our call. CUDA cannot wait with a time limit, so a thread waits in our place.
class IdleWatch {
 public:
  explicit IdleWatch(const Gpu& gpu) : gpu_(gpu) {}

  /// Whether all that is queued now has ended by `limit`. Throws if the device has failed.
  [[nodiscard]] bool is_idle_by(Clock::time_point limit);

 private:
  const Gpu& gpu_;
  /// Of a thread that outlasted an earlier limit.
  std::future<void> waiter_;
};

}  // namespace meshckpt::internal
