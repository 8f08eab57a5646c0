#pragma once

#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "meshckpt/error.hpp"

namespace meshckpt::internal {

/// Work that was given to `Lanes`. An empty job is done.
class Job {
 public:
  Job() = default;
  Job(Job&&) noexcept = default;
  Job& operator=(Job&& other) noexcept;
  /// Withdraws the work if it has not begun, and otherwise waits for it. So what it uses may end after the job does.
  ~Job();

  /// Whether it has ended, now or within `patience`.
  [[nodiscard]] bool done(std::chrono::microseconds patience = {}) const;
  /// Waits, and throws what the work threw.
  void finish() const;

 private:
  friend class Lanes;
  struct State;

  std::shared_ptr<State> state_;
};

/// A few threads that take work in the order in which it was given. A thread starts only once the others are busy.
class Lanes {
 public:
  /// Gets the number of its lane, which no other work has at the same time.
  using Work = std::function<void(std::size_t lane)>;

  /// `name` is the threads', of at most 15 characters. With a `count` of 0, or if the system has no thread to give,
  /// `give` does the work itself, as lane 0.
  Lanes(const char* name, std::size_t count) : name_(name), count_(count) {}
  /// Finishes the work that has not been withdrawn.
  ~Lanes() { join(); }
  Lanes(const Lanes&) = delete;
  Lanes& operator=(const Lanes&) = delete;

  /// For one thread at a time, as is `join`.
  [[nodiscard]] Job give(Work work);
  /// Returns once all work is done and the threads are gone. More may be given afterwards.
  void join() noexcept;

 private:
  void serve(std::size_t lane);

  const char* name_;
  std::size_t count_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::deque<std::shared_ptr<Job::State>> waiting_;
  std::size_t idle_ = 0;
  bool is_ending_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace meshckpt::internal
