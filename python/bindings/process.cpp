// What concerns the whole process: starting and ending its engines, and signals.
#include <mpi.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdlib>

#include "base/launcher.hpp"
#include "bindings.hpp"
#include "group/carried/lifetime.hpp"
#include "interpreter.hpp"

namespace meshckpt::python {
namespace {

/// The process that started MPI here, if any did.
pid_t mpi_starter = 0;
std::atomic<pid_t> trainer_process = 0;
std::atomic<bool> worker_ends_quietly = false;

bool mpi_is_started() {
  int started = 0;
  MPI_Initialized(&started);
  return started != 0;
}

bool mpi_is_finalized() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  return finalized != 0;
}

int start_mpi() {
  if (mpi_is_finalized()) throw Error(ErrorCode::invalid_argument, "MPI has been finalized");
  if (!mpi_is_started()) {
    // Without a launcher, Open MPI 4 would start a daemon, which needs ssh and a network.
    setenv("OMPI_MCA_ess_singleton_isolated", "1", /*overwrite=*/0);  // NOLINT(concurrency-mt-unsafe)
    int provided = 0;
    if (MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &provided) != MPI_SUCCESS) {
      throw Error(ErrorCode::communication, "MPI did not start");
    }
    mpi_starter = getpid();
  }
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  return size;
}

nb::dict launcher_remedies() {
  nb::dict remedies;
  for (const internal::Launcher& launcher : internal::launchers) {
    if (launcher.size_variable != nullptr) remedies[launcher.size_variable] = launcher.remedy;
  }
  return remedies;
}

/// MPI_Finalize waits for all ranks, so a rank that is failing leaves without it, and the launcher ends the job.
void finalize_after_success(int status, void* /*unused*/) {
  internal::end_networks(status == 0);
  if (mpi_starter != getpid() || mpi_is_finalized()) return;
  int size = 0;
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (status == 0 || size == 1) MPI_Finalize();
}

/// Python's exit handlers are not told the status, and C's are. Registered this late, ours runs before any destructor.
void prepare_exit(const nb::object& keep_alive) {
  keep_alive.inc_ref();
  close_to_threads();
  on_exit(finalize_after_success, nullptr);
}

void on_signal_in_worker(int signal, siginfo_t* origin, void* /*context*/) {
  const pid_t trainer = trainer_process;
  const bool meant_for_worker = origin->si_pid == trainer || origin->si_pid == getpid() || kill(trainer, 0) != 0;
  if (signal != SIGTERM || !meant_for_worker) return;
  if (worker_ends_quietly) _exit(0);
  static_cast<void>(std::signal(SIGTERM, SIG_DFL));
  static_cast<void>(std::raise(SIGTERM));
}

/// A DataLoader takes any other end of a worker than status 0 for a crash, even one that it asked for: hence `quietly`.
void shield_worker(pid_t trainer, bool quietly) {
  trainer_process = trainer;
  worker_ends_quietly = quietly;
  struct sigaction action = {};
  action.sa_sigaction = on_signal_in_worker;
  action.sa_flags = SA_SIGINFO | SA_RESTART;
  sigaction(SIGTERM, &action, nullptr);
  sigaction(SIGUSR1, &action, nullptr);
}

}  // namespace

void bind_process(nb::module_& module) {
  module.def("mpi_is_started", &mpi_is_started);
  module.def("start_mpi", &start_mpi);
  module.def("launcher_remedies", &launcher_remedies);
  module.def("launched_ranks", [] { return internal::told_by_launcher(&internal::Launcher::size_variable); });
  module.def("is_under_torchrun", &internal::is_under_torchrun);
  module.def("prepare_exit", &prepare_exit);
  module.def("install_signal_handlers", [] {
    install_signal_handlers([log = python_log()](LogLevel level, std::string_view message) {
      log({level, std::string(message)});
    });
  });
  module.def("shield_worker", &shield_worker);
  module.def("cuda_version", &cuda_version);
  module.def("nccl_version", &nccl_version);
  module.def("device_count", &device_count);
}

}  // namespace meshckpt::python
