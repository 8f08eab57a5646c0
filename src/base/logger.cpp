#include "base/logger.hpp"

#include <cstdio>

namespace meshckpt::internal {

void Logger::log(LogLevel level, std::string_view message) const noexcept {
  if (callback_) {
    try {
      callback_(level, message);
      return;
    } catch (...) {
      // A broken logger must not fail a save; the message goes to standard error instead.
    }
  }
  if (level == LogLevel::info) return;
  (void)std::fprintf(stderr, "meshckpt: %s: %.*s\n", level == LogLevel::warning ? "warning" : "error",
                     static_cast<int>(message.size()), message.data());
}

}  // namespace meshckpt::internal
