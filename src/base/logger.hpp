#pragma once

#include <string_view>
#include <utility>

#include "meshckpt/log.hpp"

namespace meshckpt::internal {

/// Sends messages to the caller's callback, or those that need attention to standard error.
class Logger {
 public:
  explicit Logger(LogCallback callback = {}) : callback_(std::move(callback)) {}

  void info(std::string_view message) const noexcept { log(LogLevel::info, message); }
  void warning(std::string_view message) const noexcept { log(LogLevel::warning, message); }
  void error(std::string_view message) const noexcept { log(LogLevel::error, message); }

 private:
  void log(LogLevel level, std::string_view message) const noexcept;

  LogCallback callback_;
};

}  // namespace meshckpt::internal
