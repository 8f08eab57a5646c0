#include <mpi.h>

#include <cstdio>
#include <exception>
#include <fstream>
#include <map>
#include <stdexcept>

#include "bench/command_line.hpp"
#include "bench/io/measure.hpp"
#include "bench/io/scratch.hpp"
#include "bench/io/tune.hpp"
#include "bench/local/measure_local.hpp"
#include "bench/meters/world.hpp"
#include "bench/planning/plan_report.hpp"

namespace meshckpt::bench {
namespace {

void print_output(const Command& command, const std::string& json, const std::string& markdown) {
  std::fputs((command.json == "" ? json : markdown).c_str(), stdout);
  if (!command.json || command.json->empty()) return;
  std::ofstream file(*command.json);
  if (!(file << json).flush()) throw std::runtime_error("cannot write " + *command.json);
}

void start_mpi(const std::string& thread_level) {
  const std::map<std::string, int> levels = {{"single", MPI_THREAD_SINGLE},
                                             {"funneled", MPI_THREAD_FUNNELED},
                                             {"serialized", MPI_THREAD_SERIALIZED},
                                             {"multiple", MPI_THREAD_MULTIPLE}};
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, levels.at(thread_level), &provided);
  if (provided < levels.at(thread_level)) throw std::runtime_error("this MPI needs a lower --thread-level");
}

void run_measurements(const Command& command) {
  const Options& options = command.options;
  Results results;
  results.nodes = world_nodes();
  for (std::size_t pair = 0; pair < options.save_layouts.size(); ++pair) {
    for (const std::string& writer : options.writers) {
      results.cases.push_back({options.save_layouts[pair], options.restore_layouts[pair], writer});
    }
  }
  Workload workload(options);
  ScratchDirectory scratch(options.dir);
  measure_blocking(options, workload, scratch, results);
  measure_checkpointer(options, workload, scratch, results);
  if (world_rank() != 0) return;
  print_output(command, results_json(options, workload.model(), results),
               results_markdown(options, workload.model(), results));
}

void run_tuning(const Command& command) {
  const std::string script = tune(command.options, command.tune_seconds);
  if (world_rank() == 0) std::fputs(script.c_str(), stdout);
}

void run_local_tier(const Command& command) {
  const LocalReport report = measure_local_tier(command.options);
  if (world_rank() == 0) print_output(command, report.json, report.markdown);
}

int run(const Command& command) {
  if (command.exit_status) {
    std::fputs(command.message.c_str(), *command.exit_status == 0 ? stdout : stderr);
    return *command.exit_status;
  }
  if (command.kind == Command::Kind::describe) {
    std::fputs(model_json(make_model(command.options.model)).c_str(), stdout);
  } else if (command.kind == Command::Kind::plan) {
    const PlanReport report = report_planning(command.options, command.plan);
    print_output(command, report.json, report.markdown);
  } else {
    start_mpi(command.options.thread_level);
    if (command.kind == Command::Kind::measure) run_measurements(command);
    if (command.kind == Command::Kind::tune) run_tuning(command);
    if (command.kind == Command::Kind::local) run_local_tier(command);
    MPI_Finalize();
  }
  return 0;
}

}  // namespace
}  // namespace meshckpt::bench

int main(int argc, char** argv) {
  try {
    return meshckpt::bench::run(meshckpt::bench::parse_command_line(argc, argv));
  } catch (const std::bad_alloc&) {
    std::fputs("meshckpt-bench: out of memory; use more nodes, or a smaller --scale-bytes\n", stderr);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "meshckpt-bench: %s\n", error.what());
  }
  int uses_mpi = 0;
  MPI_Initialized(&uses_mpi);
  if (uses_mpi != 0) MPI_Abort(MPI_COMM_WORLD, 1);
  return 1;
}
