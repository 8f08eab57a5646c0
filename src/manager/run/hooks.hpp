#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <mutex>
#include <optional>

#include "base/logger.hpp"
#include "base/task.hpp"
#include "comm/watchdog.hpp"
#include "manager/run/command.hpp"
#include "meshckpt/checkpointer.hpp"

namespace meshckpt::internal {

/// Runs `on_durable` and `on_durable_command` for one step after the other, on a thread, so that no save waits.
class Hooks {
 public:
  /// Told every few milliseconds whether another step has had its turn meanwhile.
  using Pulse = std::function<void(bool progressed)>;

  /// A step but the newest waits for its turn for `patience` at most, or a hook that hangs would have all steps kept.
  Hooks(const CheckpointerOptions& options, Seconds patience, Logger log);

  /// For one thread at a time.
  void announce(std::int64_t step, std::filesystem::path path);
  /// Whether this step's hooks are running or have yet to.
  [[nodiscard]] bool need(std::int64_t step) const;
  /// Waits until the hooks of all steps have ended.
  void wait(const Pulse& pulse) const;
  [[nodiscard]] bool idle() const;
  /// Once it returns, the callback is not running and will not be called.
  void drop_callback() noexcept;

 private:
  struct Turn {
    std::int64_t step;
    std::filesystem::path path;
    Clock::time_point since = Clock::now();
  };

  void skip_late_turns();
  void take_turns();
  void run(const Turn& turn);

  Seconds patience_;
  Logger log_;
  bool has_any_;
  std::optional<Command> command_;
  std::mutex callback_mutex_;
  DurableCallback callback_;
  mutable std::mutex mutex_;
  mutable std::condition_variable turn_ended_;
  /// The first is running.
  std::deque<Turn> turns_;
  /// Last, so that the thread ends before all that it uses.
  std::optional<Task> worker_;
};

}  // namespace meshckpt::internal
