#pragma once

#include <csignal>
#include <optional>

#include "bindings.hpp"

namespace meshckpt::python {

/// The scope of a call that may wait. It releases the GIL, and keeps Ctrl-C working meanwhile.
///
/// Python acts on a signal only when it runs again, so `check_interrupt` fails the call at its next sign of progress,
/// on all ranks. A rank that waits for another makes no progress: if there are other ranks, and the call is still not
/// back some seconds after Ctrl-C, the process ends. A program with its own SIGINT handler gets none of this.
class Blocking {
 public:
  explicit Blocking(int ranks);
  ~Blocking();
  Blocking(const Blocking&) = delete;
  Blocking& operator=(const Blocking&) = delete;

 private:
  std::optional<struct sigaction> displaced_;
  PyThreadState* thread_ = nullptr;
};

/// Without the GIL, and cheap. Throws if Ctrl-C was pressed during this thread's blocking call.
void check_interrupt();

/// Runs `work` in a `Blocking` scope.
template <class Work>
auto blocking(int ranks, Work&& work) {
  const Blocking scope(ranks);
  return work();
}

}  // namespace meshckpt::python
