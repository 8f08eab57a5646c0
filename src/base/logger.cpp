#include "base/logger.hpp"

#include <cstdio>
#include <mutex>
#include <shared_mutex>
#include <utility>

namespace meshckpt::internal {

struct Logger::Sink {
  std::shared_mutex mutex;
  LogCallback callback;
};

Logger::Logger(LogCallback callback) : sink_(std::make_shared<Sink>()) {
  sink_->callback = std::move(callback);
}

void Logger::drop_callback() noexcept {
  LogCallback dropped;
  const std::scoped_lock lock(sink_->mutex);
  std::swap(dropped, sink_->callback);
}

void Logger::log(LogLevel level, std::string_view message) const noexcept {
  if (const std::shared_lock lock(sink_->mutex); sink_->callback) {
    try {
      sink_->callback(level, message);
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
