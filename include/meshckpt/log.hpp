#pragma once

#include <functional>
#include <string_view>

namespace meshckpt {

enum class LogLevel { info, warning, error };

/// Receives one message. It may be called from a background thread; what it throws is dropped.
/// It is not called once the `Mesh`, its `State`s and its `Checkpointer`s have ended.
/// Without one, warnings and errors go to standard error, and nothing else is printed.
using LogCallback = std::function<void(LogLevel level, std::string_view message)>;

}  // namespace meshckpt
