#pragma once

#include <memory>
#include <string_view>

#include "meshckpt/log.hpp"

namespace meshckpt::internal {

/// Sends messages to the caller's callback, or those that need attention to standard error.
class Logger {
 public:
  explicit Logger(LogCallback callback = {});

  /// Once it returns, neither this logger nor any copy of it uses the callback.
  void drop_callback() noexcept;

  void info(std::string_view message) const noexcept { log(LogLevel::info, message); }
  void warning(std::string_view message) const noexcept { log(LogLevel::warning, message); }
  void error(std::string_view message) const noexcept { log(LogLevel::error, message); }

 private:
  void log(LogLevel level, std::string_view message) const noexcept;

  struct Sink;
  std::shared_ptr<Sink> sink_;
};

}  // namespace meshckpt::internal
