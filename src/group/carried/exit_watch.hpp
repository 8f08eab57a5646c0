#pragma once

#include <poll.h>
#include <sys/types.h>

#include <chrono>
#include <optional>
#include <vector>

namespace meshckpt::internal {

/// Notices that another rank of this host has exited. Not every launcher then ends the rest, as mpirun does.
class ExitWatch {
 public:
  ExitWatch() = default;
  ~ExitWatch();
  ExitWatch(const ExitWatch&) = delete;
  ExitWatch& operator=(const ExitWatch&) = delete;

  /// Before Linux 5.3 it does nothing.
  void add(int rank, pid_t process);

  /// Cheap. A rank that was found to have exited so long ago that its last messages have been passed on.
  [[nodiscard]] std::optional<int> long_gone();

 private:
  std::vector<int> ranks_;
  std::vector<pollfd> processes_;
  std::optional<int> gone_;
  std::chrono::steady_clock::time_point last_look_;
};

}  // namespace meshckpt::internal
