#pragma once

#include <chrono>
#include <condition_variable>
#include <list>
#include <mutex>
#include <string>
#include <thread>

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
    /// Restarts the clock.
    void feed();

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

 private:
  void patrol();
  [[noreturn]] void end_process(const std::string& phase) const;

  Seconds deadline_;
  int rank_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::list<Watch*> watches_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace meshckpt::internal
