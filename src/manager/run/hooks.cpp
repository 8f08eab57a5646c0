#include "manager/run/hooks.hpp"

#include <algorithm>
#include <utility>
#include <vector>

namespace meshckpt::internal {

Hooks::Hooks(const CheckpointerOptions& options, Seconds patience, Logger log)
    : patience_(patience),
      log_(std::move(log)),
      has_any_(options.on_durable || !options.on_durable_command.empty()),
      callback_(options.on_durable) {
  if (!options.on_durable_command.empty()) command_.emplace(options.on_durable_command);
}

void Hooks::announce(std::int64_t step, std::filesystem::path path) {
  if (!has_any_) return;
  std::unique_lock lock(mutex_);
  turns_.push_back({step, std::move(path)});
  const bool has_worker = turns_.size() > 1;
  lock.unlock();
  if (!has_worker) worker_.emplace("meshckpt-hooks", [this] { take_turns(); });
  skip_late_turns();
}

void Hooks::skip_late_turns() {
  std::vector<std::int64_t> skipped;
  std::unique_lock lock(mutex_);
  while (turns_.size() > 2 && Clock::now() - turns_[1].since > patience_) {
    skipped.push_back(turns_[1].step);
    turns_.erase(turns_.begin() + 1);
  }
  lock.unlock();
  for (const std::int64_t late : skipped) {
    log_.warning(fmt::format("on_durable is skipped for step {}, which has waited over {:g} s for earlier steps' hooks",
                             late, patience_.count()));
  }
}

void Hooks::take_turns() {
  std::unique_lock lock(mutex_);
  while (!turns_.empty()) {
    const Turn turn = turns_.front();
    lock.unlock();
    run(turn);
    skip_late_turns();
    lock.lock();
    turns_.pop_front();
    turn_ended_.notify_all();
  }
}

void Hooks::run(const Turn& turn) {
  const auto or_warn = [&](std::string_view hook, const auto& work) {
    FirstFailure failure;
    if (failure.attempt([&] { run_callback({}, work); })) return;
    log_.warning(fmt::format("step {} is durable, but {} failed: {}", turn.step, hook, failure.error()->what()));
  };
  or_warn("on_durable", [&] {
    const std::scoped_lock lock(callback_mutex_);
    if (callback_) callback_(turn.step, turn.path);
  });
  if (command_) or_warn("on_durable_command", [&] { command_->run(turn.path.string()); });
}

bool Hooks::need(std::int64_t step) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(turns_, step, &Turn::step) > 0;
}

void Hooks::wait(const Pulse& pulse) const {
  std::optional<std::int64_t> running;
  const auto has_moved_on = [&] { return turns_.empty() || turns_.front().step != running; };
  std::unique_lock lock(mutex_);
  while (!turns_.empty()) {
    const bool progressed = has_moved_on();
    running = turns_.front().step;
    lock.unlock();
    pulse(progressed);
    lock.lock();
    turn_ended_.wait_for(lock, std::chrono::milliseconds(5), has_moved_on);
  }
}

bool Hooks::idle() const {
  const std::scoped_lock lock(mutex_);
  return turns_.empty();
}

void Hooks::drop_callback() noexcept {
  DurableCallback dropped;
  const std::scoped_lock lock(callback_mutex_);
  std::swap(dropped, callback_);
}

}  // namespace meshckpt::internal
