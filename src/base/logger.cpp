#include "base/logger.hpp"

#include <cstdio>
#include <mutex>
#include <shared_mutex>
#include <utility>

namespace meshckpt::internal {

struct Logger::Sink {
  std::shared_mutex mutex;
  LogRecordCallback callback;
  LogLevel least_printed = LogLevel::warning;
};

Logger::Logger(LogCallback callback, LogRecordCallback records, LogLevel least_printed)
    : sink_(std::make_shared<Sink>()) {
  if (!records && callback) {
    records = [callback = std::move(callback)](const LogRecord& record) { callback(record.level, record.message); };
  }
  sink_->callback = std::move(records);
  sink_->least_printed = least_printed;
}

void Logger::drop_callback() noexcept {
  LogRecordCallback dropped;
  const std::scoped_lock lock(sink_->mutex);
  std::swap(dropped, sink_->callback);
}

bool Logger::wants_info() const noexcept {
  const std::shared_lock lock(sink_->mutex);
  return sink_->callback || sink_->least_printed == LogLevel::info;
}

void Logger::log(const LogRecord& record) const noexcept {
  if (const std::shared_lock lock(sink_->mutex); sink_->callback) {
    try {
      sink_->callback(record);
      return;
    } catch (...) {
      // A broken logger must not fail a save; the message goes to standard error instead.
    }
  }
  if (record.level < sink_->least_printed) return;
  const char* label = record.level == LogLevel::error     ? "error: "
                      : record.level == LogLevel::warning ? "warning: "
                                                          : "";
  (void)std::fprintf(stderr, "meshckpt: %s%s\n", label, record.message.c_str());
}

}  // namespace meshckpt::internal
