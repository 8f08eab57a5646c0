#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "meshckpt/log.hpp"

namespace meshckpt::internal {

/// Sends messages to the caller's callback, or those that need attention to standard error.
class Logger {
 public:
  /// `records` goes before `callback`. `least_printed` is for standard error alone.
  explicit Logger(LogCallback callback = {}, LogRecordCallback records = {},
                  LogLevel least_printed = LogLevel::warning);

  /// Once it returns, neither this logger nor any copy of it uses the callback.
  void drop_callback() noexcept;

  /// False if `info` would be dropped.
  [[nodiscard]] bool wants_info() const noexcept;

  void log(const LogRecord& record) const noexcept;
  void info(std::string_view message) const noexcept { log({LogLevel::info, std::string(message)}); }
  void warning(std::string_view message) const noexcept { log({LogLevel::warning, std::string(message)}); }
  void error(std::string_view message) const noexcept { log({LogLevel::error, std::string(message)}); }

 private:
  struct Sink;
  std::shared_ptr<Sink> sink_;
};

}  // namespace meshckpt::internal
