#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "comm/team.hpp"

namespace meshckpt::internal::cli {

/// Follows a rank through its share of some bytes. If standard error is a terminal, the root draws a bar there, which
/// takes its own pace for that of the team.
class ProgressBar {
 public:
  ProgressBar(Team& team, std::string label, std::int64_t own_bytes);
  /// Erases the bar.
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  /// Throws once `stop_cleanly_on_signals` has caught one.
  void advance(std::int64_t bytes);

 private:
  void draw() const;

  Team& team_;
  std::string label_;
  std::int64_t total_;
  std::int64_t done_ = 0;
  bool visible_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point next_draw_ = start_;
};

/// For commands that write: the first SIGINT, SIGTERM or SIGHUP becomes an error, so that unfinished files are deleted.
void stop_cleanly_on_signals();
/// Ends the process by the signal that was caught, if one was, as a shell expects.
void die_of_caught_signal();

}  // namespace meshckpt::internal::cli
