#pragma once

#include <atomic>
#include <chrono>
#include <optional>

#include "base/logger.hpp"
#include "comm/watchdog.hpp"
#include "manager/policy/signals.hpp"
#include "meshckpt/checkpointer.hpp"

namespace meshckpt::internal {

/// The ways in which this rank can hear of a preemption.
class PreemptionSources {
 public:
  PreemptionSources(const CheckpointerOptions& options, const Logger& log) : log_(log), deadline_(options.preempt_at) {
    if (options.handle_signals) signals_.emplace(log);
  }

  /// Safe in any thread or signal handler.
  void request() noexcept { requested_ = true; }

  /// Whether one has come that is not answered yet.
  [[nodiscard]] bool pending() {
    if (signals_ && Clock::now() >= next_defence_) {
      SignalWatch::defend(log_);
      next_defence_ = Clock::now() + std::chrono::milliseconds(100);
    }
    return requested_ || (signals_ && signals_->signalled()) || deadline_has_passed();
  }

  void answer() noexcept {
    requested_ = false;
    if (signals_) signals_->answer();
    if (deadline_has_passed()) deadline_.reset();
  }

  void release_signals() noexcept { signals_.reset(); }

 private:
  [[nodiscard]] bool deadline_has_passed() const noexcept {
    return deadline_ && std::chrono::system_clock::now() >= *deadline_;
  }

  const Logger& log_;
  std::atomic<bool> requested_ = false;
  std::optional<std::chrono::system_clock::time_point> deadline_;
  std::optional<SignalWatch> signals_;
  Clock::time_point next_defence_ = {};
};

}  // namespace meshckpt::internal
