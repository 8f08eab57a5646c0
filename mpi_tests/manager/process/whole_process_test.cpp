// What needs a process to itself: a signal before MPI_Init, and saves that are still in flight at MPI_Finalize.
//
//   whole_process_test single|multiple FOLDER

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <iostream>
#include <meshckpt/meshckpt.hpp>
#include <stdexcept>
#include <thread>

namespace mc = meshckpt;

namespace {

int failures = 0;

void expect(bool holds, const char* what) {
  if (!holds) std::cerr << "FAILED: " << what << '\n';
  failures += holds ? 0 : 1;
}

/// The loop of docs/checkpointer.md. Returns the step at which it ended.
std::int64_t train(const mc::Mesh& mesh, const mc::State& state, std::int64_t last_step) {
  mc::Checkpointer ckpt(mesh, {.dir = "run",
                               .save_policy = mc::every_n_steps_and_last(100, last_step),
                               .keep_last_n = 3,
                               .keep_every_n_steps = 10000,
                               .handle_signals = true});
  std::int64_t step = ckpt.restore(state).value_or(0);
  while (step < last_step && !ckpt.preempted()) ckpt.save(++step, state);
  ckpt.close();
  return step;
}

mc::StepOptions on_a_slow_disk() {
  return {.progress = [](const mc::Progress&) { std::this_thread::sleep_for(std::chrono::milliseconds(100)); }};
}

bool holds_ranks(const std::filesystem::path& step, const mc::Mesh& mesh) {
  std::vector<int> stored(static_cast<std::size_t>(2) * mesh.size());
  mc::Reader(step).read("ranks", mc::Box::whole({2, mesh.size()}), std::as_writable_bytes(std::span(stored)));
  for (int i = 0; i < std::ssize(stored); ++i) {
    if (stored[i] != i % mesh.size()) return false;
  }
  return true;
}

bool child_can_abandon(mc::Checkpointer& checkpointer) {
  const pid_t child = ::fork();
  if (child == 0) {
    ::alarm(20);
    checkpointer.abandon();
    ::_exit(0);
  }
  int status = -1;
  return ::waitpid(child, &status, 0) == child && status == 0;
}

std::atomic<bool> in_finalize = false;
std::atomic<int> threads_in_mpi = 0;
std::atomic<bool> met_in_finalize = false;

}  // namespace

// Stands before MPI's own, and lingers so that two threads would meet in it.
int MPI_Test(MPI_Request* request, int* flag, MPI_Status* status) {
  if (!in_finalize) return PMPI_Test(request, flag, status);
  if (++threads_in_mpi > 1) met_in_finalize = true;
  std::this_thread::sleep_for(std::chrono::milliseconds(2));
  const int result = PMPI_Test(request, flag, status);
  --threads_in_mpi;
  return result;
}

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const std::filesystem::path folder = argv[2];
  mc::install_signal_handlers();
  std::raise(SIGTERM);
  int level = 0;
  MPI_Init_thread(&argc, &argv, std::string(argv[1]) == "single" ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &level);

  const mc::Mesh mesh(MPI_COMM_WORLD, {{"data", -1}});
  if (mesh.rank() == 0) {
    std::filesystem::remove_all(folder);
    std::filesystem::create_directories(folder);
  }
  mesh.barrier("made the folder");
  std::filesystem::current_path(folder);
  std::vector<int> column(2, mesh.rank());
  mc::State state(mesh);
  state.add("ranks", mc::Tensor::sharded(std::span(column), {2, mesh.size()}, mc::Layout::parse("-, data")));

  // Before anything has started HDF5, which ends itself in MPI_Finalize.
  mc::Checkpointer on_the_hosts(mesh, {.dir = "local", .save_policy = mc::at_steps({}), .local = {.dir = "."}});

  expect(train(mesh, state, 150) == 1, "a signal from before MPI_Init preempts the first Checkpointer");
  expect(train(mesh, state, 150) == 150, "that signal does not preempt the second");

  on_the_hosts.save(1, state);
  on_the_hosts.wait_until_staged();
  mc::Checkpointer left_open(mesh, {.dir = "left open"});
  left_open.save(1, state, on_a_slow_disk());
  try {
    mc::Checkpointer unwound(mesh, {.dir = "unwound", .borrow = true});
    unwound.save(1, state, on_a_slow_disk());
    throw std::runtime_error("the training failed");
  } catch (const std::runtime_error&) {
    column.assign(2, -1);
  }
  expect(child_can_abandon(left_open), "a forked child can abandon a Checkpointer, whose threads it lacks");
  mc::Checkpointer idle(mesh, {.dir = "idle", .save_policy = mc::at_steps({})});
  mc::Checkpointer voting(mesh, {.dir = "voting", .save_policy = mc::at_steps({})});
  if (mesh.rank() == 1) std::this_thread::sleep_for(std::chrono::milliseconds(600));
  idle.save(1, state);  // its votes are still being polled when MPI_Finalize begins
  voting.save(1, state);
  voting.abandon();  // its vote is still under way in MPI_Finalize
  std::filesystem::current_path("/");
  in_finalize = true;
  MPI_Finalize();

  expect(!met_in_finalize, "threads take turns at MPI within MPI_Finalize, where MPICH has no locks");
  expect(holds_ranks(folder / "left open" / "step_00000001", mesh), "MPI_Finalize finishes the save of an open one");
  expect(holds_ranks(folder / "unwound" / "step_00000001", mesh), "MPI_Finalize finishes the save of an unwound one");
  expect(holds_ranks(folder / "local" / "step_00000001", mesh), "MPI_Finalize drains the local step of an open one");
  left_open.close();
  return failures;
}
