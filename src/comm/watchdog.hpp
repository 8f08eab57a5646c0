#pragma once

#include <sys/types.h>

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <list>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include "base/errors.hpp"

namespace meshckpt::internal {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// A thread that ends the process when a watched phase goes too long without progress. It never calls MPI.
class Watchdog {
 public:
  /// What one thread is doing. An empty phase is not timed.
  class Watch {
   public:
    explicit Watch(Watchdog& watchdog);
    ~Watch();
    Watch(const Watch&) = delete;
    Watch& operator=(const Watch&) = delete;

    /// Restarts the clock under a new name, and returns the old one.
    std::string enter(std::string phase);
    [[nodiscard]] const std::string& phase() const noexcept { return phase_; }
    /// Restarts the clock.
    void feed();
    [[nodiscard]] Seconds deadline() const noexcept { return watchdog_.deadline(); }

   private:
    friend class Watchdog;
    Watchdog& watchdog_;
    std::string phase_;
    Clock::time_point fed_;
  };

  Watchdog(Seconds deadline, int rank);
  ~Watchdog();
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  [[nodiscard]] Seconds deadline() const noexcept { return deadline_; }
  void set_deadline(Seconds deadline);

 private:
  void patrol();
  [[noreturn]] void end_process(const std::string& phase) const;

  std::atomic<Seconds> deadline_;
  int rank_;
  pid_t process_;
  std::mutex mutex_;
  std::unique_ptr<std::condition_variable> wake_ = std::make_unique<std::condition_variable>();
  std::list<Watch*> watches_;
  bool stopping_ = false;
  std::thread thread_;
};

/// While it lives, the deadline applies under this name, after the names of the phases around it.
class Phase {
 public:
  Phase(Watchdog::Watch& watch, std::string_view name);
  ~Phase();
  Phase(const Phase&) = delete;
  Phase& operator=(const Phase&) = delete;

  /// While it lives, the deadline does not apply.
  [[nodiscard]] static Phase untimed(Watchdog::Watch& watch) { return {watch, {}}; }

 private:
  Watchdog::Watch& watch_;
  std::string outer_;
};

/// Runs the caller's own code. What it throws comes out as an `Error` about `subject`.
template <class Callback>
decltype(auto) run_callback(std::string_view subject, Callback&& callback) {
  try {
    return callback();
  } catch (...) {
    const Error error = current_error(ErrorCode::callback);
    throw Error(error.code(), error.cause(), error.subject().empty() ? std::string(subject) : error.subject());
  }
}

/// The same, off the deadline.
template <class Callback>
decltype(auto) run_callback(Watchdog::Watch& watch, std::string_view subject, Callback&& callback) {
  const Phase paused = Phase::untimed(watch);
  return run_callback(subject, std::forward<Callback>(callback));
}

}  // namespace meshckpt::internal
