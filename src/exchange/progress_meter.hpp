#pragma once

#include <cstdint>
#include <utility>

#include "comm/watchdog.hpp"
#include "meshckpt/report.hpp"

namespace meshckpt::internal {

/// Counts a rank's stored bytes for the caller's progress callback. `watch` is that of the thread that calls.
class ProgressMeter {
 public:
  ProgressMeter(ProgressCallback callback, std::int64_t total, std::int64_t job_total)
      : callback_(std::move(callback)), progress_{0, total, job_total} {}

  /// Tells the caller the total, which may be 0.
  void start(Watchdog::Watch& watch) { tell(watch); }

  void advance(std::int64_t bytes, Watchdog::Watch& watch) {
    progress_.bytes_done += bytes;
    if (bytes > 0) tell(watch);
  }

 private:
  void tell(Watchdog::Watch& watch) {
    if (callback_) run_callback(watch, "the progress callback", [this] { callback_(progress_); });
  }

  ProgressCallback callback_;
  Progress progress_;
};

}  // namespace meshckpt::internal
