#include "bench/local/measure_local.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <stdexcept>
#include <thread>

#include "base/numbers.hpp"
#include "bench/io/results.hpp"
#include "bench/io/scratch.hpp"
#include "bench/local/plain_moves.hpp"
#include "bench/meters/peak_memory.hpp"
#include "bench/meters/world.hpp"
#include "comm/mesh_context.hpp"
#include "manager/run/lineage.hpp"
#include "meshckpt/checkpointer.hpp"
#include "storage/local/host_folder.hpp"
#include "storage/posix/directory.hpp"

namespace meshckpt::bench {
namespace {

struct Row {
  const char* title;
  const char* figure;
  /// Null for a figure that stands alone.
  const char* baseline;
};

constexpr std::array local_rows = {
    Row{"stall, s; one memcpy", "stall", "memcpy"},
    Row{"stall when borrowing, s; one memcpy", "stall_borrowed", "memcpy"},
    Row{"a step that saves, borrowing, s; one that does not", "step_with_save", "step_without_save"},
    Row{"until all copies are made, s; a plain send to the next host", "copied", "plain_send"},
    Row{"sent to other ranks, MiB; the state", "sent_mib", "state_mib"},
    Row{"restore without the last host, s; a plain copy and send", "restore", "plain_restore"},
    Row{"the same; a restore from the run folder", "restore", "shared_restore"},
    Row{"files on all hosts, MiB; the state", "files_mib", "state_mib"},
    Row{"most other memory of a rank, MiB", "other_memory_mib", nullptr}};

double world_sum(double value) {
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
  return value;
}

/// Collective. Nothing on the last host.
std::optional<Mesh> mesh_without_last_host() {
  const Mesh world = make_mesh();
  const std::vector<int>& nodes = internal::MeshContext::of(world).nodes();
  if (nodes.back() == 0) throw std::runtime_error("the local tier is measured on two hosts or more");
  MPI_Comm left = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, nodes[world_rank()] == nodes.back() ? MPI_UNDEFINED : 0, 0, &left);
  if (left == MPI_COMM_NULL) return std::nullopt;
  Mesh mesh = make_mesh(left);
  MPI_Comm_free(&left);
  return mesh;
}

class LocalTrial {
 public:
  LocalTrial(const Options& options, Workload& workload, const std::optional<Mesh>& survivors, std::string layout)
      : options_(options), workload_(workload), survivors_(survivors), layout_(std::move(layout)) {}

  Samples run(ScratchDirectory& scratch) && {
    samples_["state_mib"] = {in_mib(total_bytes(workload_.model()))};
    for (const bool borrow : {false, true}) {
      workload_.fill(layout_);
      const State state = workload_.state(make_mesh(), layout_);
      run_ = scratch.new_path();
      // Before the meter starts, since the baseline's memory is not the tier's.
      workload_.memory().copy_out(workload_.own_bytes(layout_));
      const PeakMemory memory;
      Checkpointer checkpointer(state.mesh(), checkpointer_options(borrow));
      checkpointer.prepare(state);
      if (!borrow) measure_memory(checkpointer, state, memory);
      measure_saves(checkpointer, state, borrow);
      borrow ? measure_steps(checkpointer, state) : measure_restores(checkpointer, state);
      checkpointer.close();
      remove_and_settle(run_);
    }
    return std::move(samples_);
  }

 private:
  static double in_mib(std::int64_t bytes) { return static_cast<double>(bytes) / internal::mib; }

  [[nodiscard]] CheckpointerOptions checkpointer_options(bool borrow) const {
    return {.dir = run_,
            .save_policy = at_steps({}),
            .borrow = borrow,
            .storage = options_.storage,
            .local = {.dir = options_.local_dir}};
  }

  /// All of this rank's, or those of one step.
  [[nodiscard]] std::vector<std::filesystem::path> own_files(std::optional<std::int64_t> step = {}) const {
    const internal::HostFolder folder(options_.local_dir, internal::read_lineage(run_).run);
    std::vector<std::filesystem::path> files;
    for (const internal::LocalFile& file : folder.step_files()) {
      if (file.step == step.value_or(file.step) && file.path == folder.step_file(file.step, file.line, world_rank())) {
        files.push_back(file.path);
      }
    }
    return files;
  }

  void note_phases(std::string_view call, const Report& report) {
    for (const auto& [phase, slowest] : report.slowest) {
      samples_[fmt::format("{}_phase_{}", call, phase)].push_back(slowest.seconds);
    }
  }

  void measure_memory(Checkpointer& checkpointer, const State& state, const PeakMemory& memory) {
    constexpr int slots = 3;
    for (int save = 0; save <= slots; ++save) checkpointer.save(++step_, state);
    checkpointer.wait();
    const std::filesystem::path file = own_files(step_).at(0);
    const bool is_mapped = internal::file_system_of(file).kind == internal::FileSystemKind::memory;
    const auto mapped = is_mapped ? slots * static_cast<std::int64_t>(std::filesystem::file_size(file)) : 0;
    samples_["other_memory_mib"] = {world_maximum(in_mib(memory.bytes() - mapped))};
    const bool counts = is_first_on_node();
    samples_["files_mib"] = {world_sum(counts ? in_mib(internal::bytes_in_folder(file.parent_path())) : 0)};
  }

  void measure_saves(Checkpointer& checkpointer, const State& state, bool borrow) {
    const Moves send = send_to_next_host(total_bytes(workload_.model()) / world_size());
    checkpointer.save(++step_, state);
    checkpointer.wait();
    for (int repeat = 0; repeat < options_.repeats; ++repeat) {
      if (!borrow) samples_["plain_send"].push_back(time_moves(send));
      samples_["memcpy"].push_back(slowest_seconds([&] { workload_.memory().copy_out(workload_.own_bytes(layout_)); }));
      MPI_Barrier(MPI_COMM_WORLD);
      const double stall = seconds_of([&] { checkpointer.save(++step_, state); });
      checkpointer.wait();
      samples_[borrow ? "stall_borrowed" : "stall"].push_back(world_maximum(stall));
      const StepReport report = checkpointer.last_local_report().value();
      if (report.step != step_) throw std::runtime_error("a local step was dropped");
      if (borrow) continue;
      note_phases("save", report);
      samples_["copied"].push_back(world_maximum(report.seconds));
      samples_["sent_mib"] = {world_sum(in_mib(report.sent_bytes))};
    }
  }

  /// A step leaves the processor idle for twice the time of a local save, and ends in a collective call of its own.
  void measure_steps(Checkpointer& checkpointer, const State& state) {
    const std::chrono::duration<double> compute(2 * median(samples_.at("copied")));
    for (const bool saves : {false, true}) {
      world_barrier();
      for (int repeat = 0; repeat < options_.repeats; ++repeat) {
        samples_[saves ? "step_with_save" : "step_without_save"].push_back(seconds_of([&] {
          if (saves) checkpointer.save(++step_, state);
          std::this_thread::sleep_for(compute);
          checkpointer.wait_until_staged();
          world_barrier();
        }));
      }
    }
  }

  void measure_restores(Checkpointer& writer, const State& state) {
    const std::int64_t shared_step = ++step_;
    writer.save(shared_step, state, {.force = true});
    writer.save(++step_, state);
    writer.wait();
    settle(run_);
    const std::string layout = after_loss(layout_);
    const Moves moves = moves_to_restore(survivors_ ? workload_.shards(layout) : std::vector<Shard>(),
                                         workload_.model(), own_files(step_), survivors_.has_value());
    const auto time_restore = [&](bool is_local) {
      std::optional<Checkpointer> reader;
      if (survivors_) {
        CheckpointerOptions reading = checkpointer_options(false);
        reading.read_only = true;
        if (!is_local) reading.local = {};
        reader.emplace(*survivors_, reading);
        workload_.poison();
      }
      const double seconds = slowest_seconds([&] {
        if (reader && reader->restore(workload_.state(*survivors_, layout)) != (is_local ? step_ : shared_step)) {
          throw std::runtime_error("the wrong step was restored");
        }
      });
      if (reader) workload_.check(layout);
      if (reader && is_local) note_phases("restore", reader->last_restore_report().value());
      return seconds;
    };
    for (int repeat = 0; repeat < options_.repeats; ++repeat) {
      samples_["plain_restore"].push_back(time_moves(moves));
      samples_["restore"].push_back(time_restore(true));
      (void)drop_from_cache(run_);
      samples_["shared_restore"].push_back(time_restore(false));
    }
  }

  const Options& options_;
  Workload& workload_;
  const std::optional<Mesh>& survivors_;
  std::string layout_;
  std::filesystem::path run_;
  std::int64_t step_ = 0;
  Samples samples_;
};

std::string local_table(const std::string& layout, const Samples& samples) {
  std::string text = fmt::format("\n| {} | Median | Least of the baseline | Ratio |\n|---|--:|--:|--:|\n", layout);
  for (const auto& [title, figure, baseline] : local_rows) {
    const double value = median(samples.at(figure));
    const double against = baseline != nullptr ? std::ranges::min(samples.at(baseline)) : 0;
    text += baseline != nullptr
                ? fmt::format("| {} | {:.4g} | {:.4g} | {:.4g} |\n", title, value, against, value / against)
                : fmt::format("| {} | {:.4g} | | |\n", title, value);
  }
  return text;
}

}  // namespace

LocalReport measure_local_tier(const Options& options) {
  const std::optional<Mesh> survivors = mesh_without_last_host();
  Workload workload(options, survivors);
  ScratchDirectory scratch(options.dir);
  const int hosts = world_nodes();
  nlohmann::json json = {{"model", options.model.name}, {"ranks", world_size()}, {"nodes", hosts}};
  std::string markdown = fmt::format("The local tier: {} on {} ranks of {} hosts, {} repeats.\n", options.model.name,
                                     world_size(), hosts, options.repeats);
  for (const std::string& layout : options.save_layouts) {
    const Samples samples = LocalTrial(options, workload, survivors, layout).run(scratch);
    json["layouts"][layout] = samples;
    markdown += local_table(layout, samples);
  }
  return {json.dump(2) + "\n", markdown};
}

}  // namespace meshckpt::bench
