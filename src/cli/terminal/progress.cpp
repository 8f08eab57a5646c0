#include "cli/terminal/progress.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>

#include "base/text.hpp"

namespace meshckpt::internal::cli {
namespace {

constexpr std::size_t bar_cells = 24;
constexpr const char* erase_line = "\r\x1b[K";

std::atomic<int> caught_signal = 0;

void catch_signal(int number) {
  caught_signal = number;
}

std::size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

ProgressBar::ProgressBar(Team& team, std::string label, std::int64_t own_bytes)
    : team_(team),
      label_(std::move(label)),
      total_(own_bytes),
      visible_(own_bytes > 0 && team.is_root() && ::isatty(STDERR_FILENO) == 1) {}

ProgressBar::~ProgressBar() {
  if (visible_) (void)std::fputs(erase_line, stderr);
}

void ProgressBar::advance(std::int64_t bytes) {
  if (caught_signal != 0) fail(ErrorCode::io, "interrupted");
  team_.note_progress();
  done_ += bytes;
  if (!visible_ || std::chrono::steady_clock::now() < next_draw_) return;
  next_draw_ = std::chrono::steady_clock::now() + std::chrono::milliseconds(100);
  draw();
}

void ProgressBar::draw() const {
  const double fraction = std::min(1.0, static_cast<double>(done_) / static_cast<double>(total_));
  const double seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  const std::string filled(static_cast<std::size_t>(fraction * bar_cells), '#');
  std::string line = fmt::format("{} [{:-<{}}] {:3.0f}%", label_, filled, bar_cells, 100 * fraction);
  if (seconds > 0.5 && done_ > 0) {
    const auto rate = static_cast<std::int64_t>(static_cast<double>(done_) * team_.size() / seconds);
    line += fmt::format("  {}/s  {:.0f} s left", format_bytes(rate), seconds / fraction - seconds);
  }
  // A line that wraps cannot be drawn over.
  (void)std::fputs((erase_line + line.substr(0, terminal_columns() - 1)).c_str(), stderr);
}

void stop_cleanly_on_signals() {
  struct sigaction action {};
  action.sa_handler = catch_signal;
  action.sa_flags = static_cast<int>(SA_RESETHAND | SA_RESTART);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction before {};
    ::sigaction(number, nullptr, &before);
    if (before.sa_handler != SIG_IGN) ::sigaction(number, &action, nullptr);  // as under nohup
  }
}

void die_of_caught_signal() {
  if (caught_signal != 0) (void)std::raise(caught_signal);
}

}  // namespace meshckpt::internal::cli
