// Runs cases of the fault matrix one after another, and keeps a journal from which matrix/ learns how far it came.
//
//   fault_job FOLDER ACTION MODE THREADS FILE_SYSTEM DEADLINE CASE...
//
// THREADS is multiple or single, FILE_SYSTEM is full or bare, and DEADLINE is in seconds. A CASE is FAULT:RANK:N, for a
// fault at that rank's Nth file call; "trace", for no fault; or "remains", which checks what a dead job has left.

#include <atomic>
#include <cerrno>
#include <csignal>
#include <iostream>
#include <map>
#include <sstream>
#include <thread>

#include "faults/job/scenarios.hpp"
#include "faults/shim/shim.hpp"
#include "harness/harness.hpp"

namespace meshckpt::test {
namespace {

struct Case {
  std::string fault;
  int rank = -1;
  int call = 0;

  explicit Case(const std::string& text) {
    std::istringstream fields(text);
    char colon = 0;
    std::getline(fields, fault, ':') >> rank >> colon >> call;
  }
};

shim::Verdict strike(const std::string& fault) {
  if (fault == "kill") std::raise(SIGKILL);
  if (fault == "stop") std::raise(SIGSTOP);
  if (fault == "stall") std::this_thread::sleep_for(std::chrono::hours(1));
  const std::map<std::string, int> numbers = {{"ENOSPC", ENOSPC}, {"EIO", EIO}, {"outage", EIO}, {"EINTR", EINTR}};
  return {.error_number = numbers.contains(fault) ? numbers.at(fault) : 0, .cut_short = fault == "short"};
}

/// An outage goes on for all later calls.
shim::Hook hook_for(const Case& test) {
  return [test, calls = std::make_shared<std::atomic<int>>(0)](const shim::Call& call) {
    const int number = (*calls)++;
    if (number == test.call) shim::note(std::string("struck\t") + call.name + "\t" + call.path);
    return number == test.call || (number > test.call && test.fault == "outage") ? strike(test.fault) : shim::Verdict{};
  };
}

class Job {
 public:
  explicit Job(const std::vector<std::string>& arguments)
      : action_(arguments.at(1)),
        mode_(arguments.at(2)),
        settings_{.folder = arguments.at(0) + "/case",
                  .lacks = arguments.at(4) == "bare" ? shim::Lacks{true, true, true, true} : shim::Lacks{},
                  .journal = arguments.at(0) + "/journal",
                  .rank = rank()},
        mesh_(MPI_COMM_WORLD, {{"x", -1}},
              {.deadline = std::chrono::duration<double>(std::stod(arguments.at(5))), .log = [](auto, auto) {}}) {}

  void run(const std::string& text) {
    const Case test(text);
    const std::unique_ptr<Scenario> scenario = make_scenario(action_, mode_, mesh_, settings_.folder);
    mark("begin\t" + text);
    if (test.fault != "remains") on_rank_zero([&] { empty_folder(); });
    watch(test.fault == "trace");
    Outcome outcome = Outcome::unknown;
    if (test.fault != "remains") {
      scenario->prepare();
      outcome = act(*scenario, test);
    }
    watch(false);
    scenario->check(outcome);
    mark("checked");
  }

 private:
  void empty_folder() const {
    std::filesystem::remove_all(settings_.folder);
    std::filesystem::create_directory(settings_.folder);
  }

  void watch(bool traces) {
    settings_.traces = traces;
    shim::configure(settings_);
  }

  void mark(const std::string& line) {
    watch(settings_.traces);
    on_rank_zero([&] { shim::note(line); });
  }

  Outcome act(Scenario& scenario, const Case& test) {
    mark("prepared");
    if (rank() == test.rank && test.fault == "skip") {
      shim::note("struck\tcall\t");
      barrier();
    }
    if (rank() == test.rank) shim::set_hook(hook_for(test));
    const std::optional<Error> error = error_of([&] { scenario.act(); });
    shim::set_hook({});
    shim::note("returned");

    const std::string account = error ? std::string(to_string(error->code())) + "\t" + error->what() : "";
    for (const std::string& other : gather_all(account)) {
      if (other != account) throw std::runtime_error("the ranks differ: '" + account + "' and '" + other + "'");
    }
    mark(error ? "failed\t" + account.substr(0, account.find('\n')) : "succeeded");
    if (!error) return Outcome::succeeded;
    // A commit that cannot be synced is taken back, unless the storage refuses that too.
    return test.fault == "outage" ? Outcome::unknown : Outcome::failed;
  }

  std::string action_;
  std::string mode_;
  shim::Settings settings_;
  Mesh mesh_;
};

}  // namespace
}  // namespace meshckpt::test

int main(int argc, char** argv) {
  namespace test = meshckpt::test;
  const std::vector<std::string> arguments(argv + 1, argv + argc);
  int provided = 0;
  MPI_Init_thread(&argc, &argv, arguments.at(3) == "single" ? MPI_THREAD_SINGLE : MPI_THREAD_MULTIPLE, &provided);
  test::detail::open_world();
  try {
    test::Job job(arguments);
    for (std::size_t next = 6; next < arguments.size(); ++next) job.run(arguments[next]);
  } catch (const std::exception& error) {
    test::shim::note(std::string("violation\t") + error.what());
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  }
  test::detail::close_world();
  MPI_Finalize();
}
