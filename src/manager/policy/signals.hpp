#pragma once

#include <cstdint>

#include "base/logger.hpp"

namespace meshckpt::internal {

/// Counts SIGUSR1 and SIGTERM for as long as it lives. The last one to go puts the earlier handlers back.
class SignalWatch {
 public:
  explicit SignalWatch(const Logger& logger);
  ~SignalWatch();
  SignalWatch(const SignalWatch&) = delete;
  SignalWatch& operator=(const SignalWatch&) = delete;

  /// Whether a signal has come that is not answered yet, also one from before this watch was made.
  [[nodiscard]] bool signalled() const noexcept;
  /// Marks the signals so far as answered, for this watch and for those made later.
  void answer() noexcept;

  /// Puts the handlers back, with a warning, if somebody has replaced them. It makes two system calls.
  static void defend(const Logger& logger);

 private:
  std::uint64_t answered_;
};

}  // namespace meshckpt::internal
