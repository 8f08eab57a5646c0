#include "group/carried/exit_watch.hpp"

#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>

namespace meshckpt::internal {

ExitWatch::~ExitWatch() {
  for (const pollfd& process : processes_) ::close(process.fd);
}

void ExitWatch::add(int rank, pid_t process) {
  const auto descriptor = static_cast<int>(::syscall(SYS_pidfd_open, process, 0));
  if (descriptor < 0) return;
  ranks_.push_back(rank);
  processes_.push_back({descriptor, POLLIN, 0});
}

std::optional<int> ExitWatch::long_gone() {
  using namespace std::chrono_literals;
  const auto now = std::chrono::steady_clock::now();
  if (gone_) return now - last_look_ > 5s ? gone_ : std::nullopt;
  if (now - last_look_ < 100ms) return std::nullopt;
  last_look_ = now;
  if (::poll(processes_.data(), processes_.size(), 0) > 0) {
    gone_ = ranks_.at(std::ranges::find_if(processes_, &pollfd::revents) - processes_.begin());
  }
  return std::nullopt;
}

}  // namespace meshckpt::internal
