#include "blocking.hpp"

#include <unistd.h>

#include <atomic>
#include <ctime>
#include <string_view>

#include "interpreter.hpp"

namespace meshckpt::python {
namespace {

constexpr std::time_t grace_seconds = 5;
constexpr int interrupted_exit_status = 128 + SIGINT;

// Set by the main thread before it installs the handler.
timer_t grace_timer = {};
bool watching_interrupts = false;
std::atomic<bool> may_end_process = false;

std::atomic<bool> interrupted = false;

void set_grace_timer(std::time_t seconds) {
  const itimerspec once = {.it_interval = {}, .it_value = {.tv_sec = seconds, .tv_nsec = 0}};
  timer_settime(grace_timer, 0, &once, nullptr);
}

/// The timer delivers SIGINT once more.
bool have_grace_timer() {
  static const bool made = [] {
    sigevent event = {};
    event.sigev_notify = SIGEV_SIGNAL;
    event.sigev_signo = SIGINT;
    return timer_create(CLOCK_MONOTONIC, &event, &grace_timer) == 0;
  }();
  return made;
}

void on_interrupt(int /*signal*/, siginfo_t* origin, void* /*context*/) {
  if (origin->si_code == SI_TIMER) {
    constexpr std::string_view message = "meshckpt: interrupted, and the other ranks do not answer: exiting\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, message.data(), message.size());
    _exit(interrupted_exit_status);
  }
  PyErr_SetInterrupt();
  if (!interrupted.exchange(true) && may_end_process) set_grace_timer(grace_seconds);
}

bool interrupt_would_raise() {
  // The C module behind `signal`, whose wrapper takes longer than all the rest of a call that does not save.
  static const nb::handle signals = nb::module_::import_("_signal").release();
  return signals.attr("getsignal")(SIGINT).is(signals.attr("default_int_handler"));
}

}  // namespace

Blocking::Blocking(int ranks) {
  if (on_main_thread() && !watching_interrupts && Py_IsInitialized() != 0 && interrupt_would_raise()) {
    watching_interrupts = true;
    may_end_process = ranks > 1 && have_grace_timer();
    struct sigaction action = {};
    action.sa_sigaction = on_interrupt;
    action.sa_flags = SA_SIGINFO | SA_RESTART;
    sigaction(SIGINT, &action, &displaced_.emplace());
  }
  thread_ = PyEval_SaveThread();
}

Blocking::~Blocking() {
  if (displaced_) {
    if (may_end_process.exchange(false) && interrupted) set_grace_timer(0);
    sigaction(SIGINT, &*displaced_, nullptr);
    interrupted = false;
    watching_interrupts = false;
  }
  PyEval_RestoreThread(thread_);
}

void check_interrupt() {
  if (!interrupted || !on_main_thread()) return;
  const InPython gil;
  if (gil && PyErr_CheckSignals() != 0) throw to_error(nb::python_error());
}

}  // namespace meshckpt::python
