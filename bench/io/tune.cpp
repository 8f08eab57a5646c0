#include "bench/io/tune.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cstdlib>
#include <optional>
#include <set>

#include "base/text.hpp"
#include "bench/io/duel.hpp"
#include "bench/io/scratch.hpp"
#include "bench/meters/world.hpp"
#include "bench/workload/workload.hpp"
#include "comm/settings.hpp"
#include "meshckpt/restore.hpp"
#include "meshckpt/save.hpp"

namespace meshckpt::bench {
namespace {

using Values = std::map<std::string, std::string>;

struct Candidate {
  std::string option;
  std::string value;
};

/// Those that matter most come first, since the time may run out.
std::vector<Candidate> candidates(int ranks, int nodes) {
  std::vector<Candidate> all = {
      {"writer", "collective"}, {"writer", "direct"}, {"direct_io", "false"}, {"direct_io", "true"}};
  const auto files = [](int count) { return Candidate{"part_files", std::to_string(std::min(count, 256))}; };
  if (nodes > 1) all.push_back(files(nodes));
  if (ranks > nodes && nodes < 256) all.push_back(files(ranks));
  all.insert(all.end(),
             {{"transfer_bytes", "32MiB"}, {"transfer_bytes", "2MiB"}, {"alignment", "1MiB"}, {"alignment", "4MiB"}});
  for (const int writers : {4, 2, 1}) {
    if (writers < ranks / nodes) all.push_back({"writers_per_node", std::to_string(writers)});
  }
  return all;
}

/// Settings reach the library as they will in a job, through the environment.
class WithEnvironment {
 public:
  explicit WithEnvironment(const Values& values) {
    for (const auto& [option, value] : values) {
      const std::string name = internal::variable_for(option);
      const char* before = std::getenv(name.c_str());
      before_[name] = before != nullptr ? before : "";
      ::setenv(name.c_str(), value.c_str(), 1);
    }
  }
  ~WithEnvironment() {
    for (const auto& [name, value] : before_) ::setenv(name.c_str(), value.c_str(), 1);
  }
  WithEnvironment(const WithEnvironment&) = delete;
  WithEnvironment& operator=(const WithEnvironment&) = delete;

 private:
  Values before_;
};

/// Collective. The report has the seconds of the slowest rank.
Report timed(const std::function<Report()>& call) {
  Report report;
  const double seconds = slowest_seconds([&] { report = call(); });
  report.seconds = seconds;
  return report;
}

class Tuner {
 public:
  explicit Tuner(const Options& options) : options_(options), workload_(options), scratch_(options.dir) {
    // This also pays for the start of HDF5 and MPI-IO.
    (void)time_save({{"writer", "collective"}});
    if (writer_is_fixed()) chosen_["writer"] = options.writers.front();
    learn_what_is_used();
  }

  [[nodiscard]] bool writer_is_fixed() const { return options_.writers.front() != "automatic"; }
  [[nodiscard]] const Model& model() const { return workload_.model(); }
  [[nodiscard]] const Values& chosen() const { return chosen_; }
  [[nodiscard]] bool has_had(const Candidate& candidate) const {
    return used_.at(candidate.option) == candidate.value || beaten_.contains(candidate.option + candidate.value);
  }

  /// Returns what came of it, in words.
  std::string challenge(const Candidate& candidate) {
    Values changed = chosen_;
    changed[candidate.option] = candidate.value;
    const bool is_for_restores = candidate.option == "direct_io";
    const auto time = [&](const Values& values) {
      return is_for_restores ? restore_stored(values).seconds : time_save(values);
    };
    const Duel result = duel([&] { return time(chosen_); }, [&] { return time(changed); });
    if (result.challenger_won) {
      beaten_.insert(candidate.option + used_.at(candidate.option));
      chosen_ = changed;
      learn_what_is_used();
    }
    return fmt::format("{} {:.2f} times as long: {}", is_for_restores ? "restores took" : "saves took",
                       fmt::join(result.ratios, ", "), result.challenger_won ? "taken" : "not clearly better");
  }

 private:
  Report save_to(const std::filesystem::path& path, const Values& values) {
    const WithEnvironment environment(values);
    workload_.fill(options_.save_layouts.front());
    const State state = workload_.state(make_mesh(), options_.save_layouts.front());
    wake_memory_for(path.parent_path(), total_bytes(model()));
    return timed([&] { return save(path, state, {.storage = options_.storage}); });
  }

  double time_save(const Values& values) {
    const std::filesystem::path path = scratch_.new_path();
    const double seconds = save_to(path, values).seconds;
    remove_and_settle(path);
    return seconds;
  }

  Report restore_stored(const Values& values) {
    const WithEnvironment environment(values);
    const std::string layout = as_read(options_.restore_layouts.front());
    const State state = workload_.state(make_reading_mesh(), layout);
    workload_.poison();
    (void)drop_from_cache(*stored_);
    Report report = timed([&] { return restore(*stored_, state); });
    workload_.check(layout);
    return report;
  }

  /// It also shows that what is chosen restores correctly.
  void learn_what_is_used() {
    if (stored_) remove_and_settle(*stored_);
    stored_ = scratch_.new_path();
    for (const Report& report : {save_to(*stored_, chosen_), restore_stored(chosen_)}) {
      for (const auto& [option, setting] : report.settings) used_[option] = setting.value;
    }
  }

  const Options& options_;
  Workload workload_;
  ScratchDirectory scratch_;
  /// Saved with `chosen_`.
  std::optional<std::filesystem::path> stored_;
  Values chosen_;
  Values used_;
  std::set<std::string> beaten_;
};

}  // namespace

std::string tune(const Options& options, double seconds) {
  const double deadline = MPI_Wtime() + seconds;
  const int nodes = world_nodes();
  Tuner tuner(options);
  std::string script =
      fmt::format("# Tuned with {} of {}. Ranks: {}. Hosts: {}.\n", internal::format_bytes(total_bytes(tuner.model())),
                  options.model.name, world_size(), nodes);
  for (const Candidate& candidate : candidates(world_size(), nodes)) {
    if (tuner.has_had(candidate) || (candidate.option == "writer" && tuner.writer_is_fixed())) continue;
    const bool is_late = world_maximum(MPI_Wtime() - deadline) > 0;
    script += fmt::format("# {}={}: {}\n", candidate.option, candidate.value,
                          is_late ? "not tried, since --seconds had passed" : tuner.challenge(candidate));
  }
  if (tuner.chosen().empty()) script += "# Nothing that was tried beat the present settings.\n";
  for (const auto& [option, value] : tuner.chosen()) {
    script += fmt::format("export {}={}\n", internal::variable_for(option), value);
  }
  return script;
}

}  // namespace meshckpt::bench
