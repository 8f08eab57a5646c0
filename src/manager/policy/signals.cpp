#include "manager/policy/signals.hpp"

#include <dlfcn.h>

#include <array>
#include <atomic>
#include <csignal>
#include <mutex>
#include <string>
#include <vector>

#include "base/errors.hpp"
#include "meshckpt/checkpointer.hpp"

namespace meshckpt {
namespace internal {
namespace {

struct WatchedSignal {
  int number;
  const char* name;
  struct sigaction earlier = {};
};

// Signals belong to the process, and so must this.
std::atomic<std::uint64_t> signals_received = 0;
std::atomic<std::uint64_t> signals_answered = 0;
static_assert(std::atomic<std::uint64_t>::is_always_lock_free);
std::mutex handlers_mutex;
int handler_users = 0;
std::array<WatchedSignal, 2> watched_signals = {{{SIGUSR1, "SIGUSR1"}, {SIGTERM, "SIGTERM"}}};

void count_signal(int /*number*/) {
  ++signals_received;
}

struct sigaction current_action(const WatchedSignal& signal) {
  struct sigaction action = {};
  sigaction(signal.number, nullptr, &action);
  return action;
}

/// MPICH takes SIGUSR1 in `MPI_Init`, which no job can help.
bool is_from_mpi(const struct sigaction& action) {
  Dl_info handler = {};
  Dl_info mpi = {};
  return dladdr(reinterpret_cast<void*>(action.sa_handler), &handler) != 0 &&
         dladdr(reinterpret_cast<void*>(PMPI_Init), &mpi) != 0 && handler.dli_fbase == mpi.dli_fbase;
}

/// Installs the handler wherever it is not, and returns what is worth a warning.
std::vector<std::string> install_handlers(int new_users) {
  const std::scoped_lock lock(handlers_mutex);
  std::vector<std::string> warnings;
  for (WatchedSignal& signal : watched_signals) {
    const struct sigaction found = current_action(signal);
    if (found.sa_handler == count_signal) continue;
    struct sigaction ours = {};
    ours.sa_handler = count_signal;
    ours.sa_flags = SA_RESTART;
    sigemptyset(&ours.sa_mask);
    sigaction(signal.number, &ours, &signal.earlier);
    if (is_from_mpi(found)) continue;
    if (handler_users > 0) {
      warnings.push_back(
          fmt::format("something displaced meshckpt's handler of {}; it is installed again", signal.name));
    } else if (found.sa_handler != SIG_DFL && found.sa_handler != SIG_IGN) {
      warnings.push_back(fmt::format("meshckpt's handler of {} has displaced another one", signal.name));
    }
  }
  handler_users += new_users;
  return warnings;
}

}  // namespace

SignalWatch::SignalWatch(const Logger& logger) : answered_(signals_answered) {
  for (const std::string& warning : install_handlers(1)) logger.warning(warning);
}

SignalWatch::~SignalWatch() {
  const std::scoped_lock lock(handlers_mutex);
  if (--handler_users > 0) return;
  for (const WatchedSignal& signal : watched_signals) {
    if (current_action(signal).sa_handler == count_signal) sigaction(signal.number, &signal.earlier, nullptr);
  }
  signals_answered = signals_received.load();
}

bool SignalWatch::signalled() const noexcept {
  return signals_received != answered_;
}

void SignalWatch::answer() noexcept {
  signals_answered = answered_ = signals_received;
}

void SignalWatch::defend(const Logger& logger) {
  for (const std::string& warning : install_handlers(0)) logger.warning(warning);
}

}  // namespace internal

void install_signal_handlers(const LogCallback& log) {
  // A user that never leaves.
  for (const std::string& warning : internal::install_handlers(1)) internal::Logger(log).warning(warning);
}

}  // namespace meshckpt
