#pragma once

#include <functional>
#include <thread>

namespace meshckpt::internal {

/// Starts a thread that takes no asynchronous signals, so that they keep reaching the caller's own threads.
[[nodiscard]] std::thread start_thread(const char* name, std::function<void()> body);

/// Whether `start_thread` started the calling thread.
[[nodiscard]] bool on_own_thread() noexcept;

}  // namespace meshckpt::internal
