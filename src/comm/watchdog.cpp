#include "comm/watchdog.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/thread.hpp"
#include "meshckpt/mesh.hpp"

namespace meshckpt::internal {

Watchdog::Watch::Watch(Watchdog& watchdog) : watchdog_(watchdog) {
  const std::lock_guard lock(watchdog_.mutex_);
  watchdog_.watches_.push_back(this);
}

Watchdog::Watch::~Watch() {
  if (::getpid() != watchdog_.process_) return;
  const std::lock_guard lock(watchdog_.mutex_);
  watchdog_.watches_.remove(this);
}

std::string Watchdog::Watch::enter(std::string phase) {
  const std::lock_guard lock(watchdog_.mutex_);
  fed_ = Clock::now();
  return std::exchange(phase_, std::move(phase));
}

void Watchdog::Watch::feed() {
  const std::lock_guard lock(watchdog_.mutex_);
  fed_ = Clock::now();
}

Watchdog::Watchdog(Seconds deadline, int rank)
    : deadline_(deadline),
      rank_(rank),
      process_(::getpid()),
      thread_(start_thread("meshckpt-watch", [this] { patrol(); })) {}

Watchdog::~Watchdog() {
  if (::getpid() != process_) {
    // A forked child has no such thread, and would wait for it for good in either destructor.
    thread_.detach();
    (void)wake_.release();
    return;
  }
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_->notify_one();
  thread_.join();
}

void Watchdog::set_deadline(Seconds deadline) {
  const std::lock_guard lock(mutex_);
  deadline_ = deadline;
  for (Watch* watch : watches_) watch->fed_ = Clock::now();
}

void Watchdog::patrol() {
  std::unique_lock lock(mutex_);
  Clock::time_point last_round = Clock::now();
  while (true) {
    const Seconds interval = std::min(deadline() / 10, Seconds(1));
    if (wake_->wait_for(lock, interval, [this] { return stopping_; })) return;
    const Clock::time_point now = Clock::now();
    // If this thread did not run either, the whole process was suspended, as Slurm does to gang-scheduled jobs.
    const bool was_suspended = now - std::exchange(last_round, now) > interval + deadline() / 2;
    for (Watch* watch : watches_) {
      if (was_suspended) watch->fed_ = now;
      if (!watch->phase_.empty() && now - watch->fed_ > deadline()) end_process(watch->phase_);
    }
  }
}

void Watchdog::end_process(const std::string& phase) const {
  // Not through the log callback or stdio: the stuck thread may hold their locks.
  const std::string message = fmt::format(
      "meshckpt: rank {} missed its deadline: no progress for {:g} s in \"{}\"; ending the job. Another rank has "
      "stopped or skipped a collective call, or the storage hangs. Committed checkpoints are whole.\n",
      rank_, deadline().count(), phase);
  [[maybe_unused]] const auto written = ::write(STDERR_FILENO, message.data(), message.size());
  ::_exit(deadline_exit_status);
}

Phase::Phase(Watchdog::Watch& watch, std::string_view name)
    : watch_(watch),
      outer_(watch.enter(name.empty() || watch.phase().empty() ? std::string(name)
                                                               : fmt::format("{}: {}", watch.phase(), name))) {}

Phase::~Phase() {
  watch_.enter(std::move(outer_));
}

}  // namespace meshckpt::internal
