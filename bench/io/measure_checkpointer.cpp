#include <chrono>
#include <set>
#include <thread>

#include "bench/io/measure.hpp"
#include "bench/meters/world.hpp"
#include "meshckpt/checkpointer.hpp"

namespace meshckpt::bench {
namespace {

constexpr auto training_step = std::chrono::milliseconds(100);

/// Returns this rank's time in the calls that a training loop makes until the save is committed.
double poll_until_done(Checkpointer& checkpointer) {
  double seconds = 0;
  for (bool done = false; !done;) {
    std::this_thread::sleep_for(training_step);
    // A training step ends in a collective call of its own, which lines the ranks up.
    world_barrier();
    seconds += seconds_of([&] { done = checkpointer.poll(); });
  }
  return seconds;
}

/// The first save, which plans and touches the staging memory, is `first_stall` and not among the repeats.
void measure_stalls(const Options& options, Workload& workload, const std::filesystem::path& path,
                    const std::string& layout, bool borrow, Samples& samples) {
  const std::string suffix = borrow ? "_borrowed" : "";
  const State state = workload.state(make_mesh(), layout);
  Checkpointer checkpointer(state.mesh(),
                            {.dir = path, .keep_last_n = 1, .borrow = borrow, .storage = options.storage});
  for (int step = 0; step <= options.repeats; ++step) {
    const double copy = slowest_seconds([&] { workload.memory().copy_out(workload.own_bytes(layout)); });
    MPI_Barrier(MPI_COMM_WORLD);
    double stall = seconds_of([&] { checkpointer.save(step + 1, state); });
    if (options.thread_level != "multiple") stall += poll_until_done(checkpointer);
    checkpointer.wait();
    samples[(step == 0 ? "first_stall" : "stall") + suffix].push_back(world_maximum(stall));
    if (step > 0) samples["durable" + suffix].push_back(world_maximum(checkpointer.last_report().value().seconds));
    if (step > 0) samples["memcpy"].push_back(copy);
    settle(path);
  }
  workload.poison();
  checkpointer.restore(state);
  workload.check(layout);
  checkpointer.close();
  remove_and_settle(path);
}

/// The share of a step's bytes that are in files of its own.
double unlinked_share(const std::filesystem::path& step) {
  double all = 0;
  double unlinked = 0;
  for (const auto& file : std::filesystem::directory_iterator(step)) {
    all += static_cast<double>(file.file_size());
    if (file.hard_link_count() == 1) unlinked += static_cast<double>(file.file_size());
  }
  return unlinked / all;
}

void measure_frozen(const Options& options, Workload& workload, const std::filesystem::path& path,
                    const std::string& layout, Samples& samples) {
  const State whole = workload.state(make_mesh(), layout);
  const State frozen = workload.state(make_mesh(), layout, 0.01);
  Checkpointer of_whole(whole.mesh(), {.dir = path / "whole", .background = false, .storage = options.storage});
  // The step that is linked from must stay, for the link to show.
  Checkpointer of_frozen(frozen.mesh(),
                         {.dir = path / "frozen", .keep_last_n = 3, .background = false, .storage = options.storage});
  const auto time_save = [&](Checkpointer& checkpointer, const State& state, int step) {
    const double seconds = slowest_seconds([&] { checkpointer.save(step, state); });
    checkpointer.wait();
    settle(path);
    return seconds;
  };
  // Frozen tensors are kept in two copies, which the first two saves write. Only later saves link.
  time_save(of_frozen, frozen, 1);
  time_save(of_frozen, frozen, 2);
  for (int step = 3; step < options.repeats + 3; ++step) {
    samples["unfrozen_save"].push_back(time_save(of_whole, whole, step));
    samples["frozen_save"].push_back(time_save(of_frozen, frozen, step));
    if (world_rank() == 0) samples["frozen_written_share"].push_back(unlinked_share(of_frozen.path(step)));
  }
  workload.poison();
  of_frozen.restore(frozen);
  workload.check(layout);
  of_whole.close();
  of_frozen.close();
  remove_and_settle(path);
}

void measure_idle_calls(const Options& options, Workload& workload, const std::filesystem::path& path,
                        Samples& samples) {
  constexpr int calls = 2000;
  const State state = workload.state(make_mesh(), options.save_layouts.front());
  Checkpointer checkpointer(state.mesh(), {.dir = path, .save_policy = at_steps({}), .handle_signals = true});
  std::int64_t step = 0;
  for (int repeat = 0; repeat < options.repeats; ++repeat) {
    const double seconds = slowest_seconds([&] {
      for (int call = 0; call < calls; ++call) checkpointer.save(++step, state);
    });
    samples["idle_call"].push_back(seconds / calls);
  }
  checkpointer.close();
  remove_and_settle(path);
}

}  // namespace

void measure_checkpointer(const Options& options, Workload& workload, ScratchDirectory& scratch, Results& results) {
  if (options.measures("idle")) measure_idle_calls(options, workload, scratch.new_path(), results.common);
  if (!options.measures("stall") && !options.measures("frozen")) return;
  for (const std::string& layout : std::set(options.save_layouts.begin(), options.save_layouts.end())) {
    Samples samples;
    workload.fill(layout);
    for (const bool borrow : {false, true}) {
      if (options.measures("stall")) measure_stalls(options, workload, scratch.new_path(), layout, borrow, samples);
    }
    if (options.measures("frozen")) measure_frozen(options, workload, scratch.new_path(), layout, samples);
    for (Case& one : results.cases) {
      if (one.save_layout == layout) one.samples.insert(samples.begin(), samples.end());
    }
  }
}

}  // namespace meshckpt::bench
