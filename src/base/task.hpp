#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <optional>
#include <thread>

#include "meshckpt/error.hpp"

namespace meshckpt::internal {

/// Work on a thread of its own, or if the system has none to give, done at once. The destructor waits for it.
class Task {
 public:
  /// `name` is the thread's, of at most 15 characters.
  Task(const char* name, const std::function<void()>& work);
  ~Task();
  Task(const Task&) = delete;
  Task& operator=(const Task&) = delete;

  /// Whether it has ended, now or within `patience`.
  [[nodiscard]] bool done(std::chrono::milliseconds patience = {}) const {
    return outcome_.wait_for(patience) == std::future_status::ready;
  }
  /// Waits, and returns what the work threw.
  [[nodiscard]] const std::optional<Error>& failure() const { return outcome_.get(); }
  /// Waits until its thread is gone too.
  void join();

 private:
  std::promise<std::optional<Error>> promise_;
  std::shared_future<std::optional<Error>> outcome_ = promise_.get_future();
  std::thread thread_;
};

}  // namespace meshckpt::internal
