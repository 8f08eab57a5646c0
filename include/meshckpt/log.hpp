#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <variant>

namespace meshckpt {

enum class LogLevel { info, warning, error };

/// Receives one message. It may be called from a background thread; what it throws is dropped.
/// It is not called once the `Mesh`, its `State`s and its `Checkpointer`s have ended.
/// Without one, warnings and errors go to standard error, and `MESHCKPT_LOG` says what else does.
using LogCallback = std::function<void(LogLevel level, std::string_view message)>;

/// A message, with what it says as data for a program.
struct LogRecord {
  LogLevel level = LogLevel::info;
  std::string message = {};
  /// Most messages have none. "event" is "new_run", "saved", "restored" or "deleted", and comes with "path" and "tier",
  /// and where they apply, "step", "bytes", "seconds", "bytes_per_second", "stall_seconds" and "writer".
  std::map<std::string, std::variant<std::int64_t, double, std::string>> fields = {};
};

/// As `LogCallback`.
using LogRecordCallback = std::function<void(const LogRecord& record)>;

}  // namespace meshckpt
