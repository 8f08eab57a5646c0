#include <algorithm>
#include <functional>
#include <optional>

#include "base/wire.hpp"
#include "bench/io/measure.hpp"
#include "bench/io/plain_hdf5.hpp"
#include "bench/io/raw_io.hpp"
#include "bench/meters/peak_memory.hpp"
#include "bench/meters/world.hpp"
#include "meshckpt/restore.hpp"
#include "meshckpt/save.hpp"

namespace meshckpt::bench {
namespace {

std::map<std::string, double> phases_of_slowest(const Report& report) {
  struct {
    double seconds;
    int rank;
  } slowest = {report.seconds, world_rank()};
  MPI_Allreduce(MPI_IN_PLACE, &slowest, 1, MPI_DOUBLE_INT, MPI_MAXLOC, MPI_COMM_WORLD);
  internal::wire::Message message = internal::wire::encode(report.phase_seconds);
  int bytes = static_cast<int>(message.size());
  MPI_Bcast(&bytes, 1, MPI_INT, slowest.rank, MPI_COMM_WORLD);
  message.resize(bytes);
  MPI_Bcast(message.data(), bytes, MPI_BYTE, slowest.rank, MPI_COMM_WORLD);
  return internal::wire::decode<std::map<std::string, double>>(message);
}

/// HDF5 and MPI-IO load and start on their first use, which no trial should pay for.
void start_libraries(const std::filesystem::path& path) {
  std::vector<std::uint8_t> bytes(1 << 17);
  State state(make_mesh());
  state.add("bytes", Tensor::sharded(bytes, {std::ssize(bytes)}, {}));
  save(path, state, {.writer = Writer::collective});
  restore(path, state);
  remove_and_settle(path);
}

Writer writer_named(const std::string& name) {
  if (name == "automatic") return Writer::automatic;
  return name == "direct" ? Writer::direct : Writer::collective;
}

/// Collective. Nothing if `work` returns false on any rank.
std::optional<double> seconds_unless_refused(const std::function<bool()>& work) {
  bool worked = false;
  const double seconds = slowest_seconds([&] { worked = work(); });
  return world_maximum(worked ? 0 : 1) == 0 ? std::optional(seconds) : std::nullopt;
}

/// A trial costs seconds on a distributed file system however small it is, so none is run under two names.
bool repeats_another_way(const std::string& way, const Options& options, std::int64_t bytes) {
  if (!way.ends_with("-streamed") || RawIo::outgrows_window(bytes)) return false;
  return std::ranges::count(options.raw_ways, way.substr(0, way.rfind('-'))) > 0;
}

/// Each trial writes the model's bytes at a path of its own, and reads them back cold.
class Trials {
 public:
  Trials(const Options& options, Workload& workload, ScratchDirectory& scratch, Results& results)
      : options_(options), workload_(workload), scratch_(scratch), path_(scratch.new_path()), results_(results) {}

  void clear() {
    remove_and_settle(path_);
    path_ = scratch_.new_path();
  }

  void raw(const std::string& way) {
    if (results_.raw_left_out.contains(way)) return;
    make_shared_directory(path_);
    workload_.fill(options_.save_layouts.front());
    const RawIo io(way, path_, total_bytes(workload_.model()), world_rank());
    io.create_shared_file();
    prepare_to_write();
    const auto seconds = seconds_unless_refused([&] { return io.write(workload_.memory().host_bytes()); });
    if (!seconds) {
      results_.raw_left_out[way] = "the file system has no O_DIRECT";
      return;
    }
    results_.raw_writes[way].push_back(*seconds);
    // They take turns to go first, since the storage may keep what was just read.
    const bool direct_first = results_.raw_writes[way].size() % 2 == 0;
    for (const bool direct : {direct_first, !direct_first}) {
      if (!prepare_to_read()) return;
      const RawIo other(way, path_, total_bytes(workload_.model()), rank_to_read_for(direct == direct_first ? 1 : 2));
      if (direct) {
        raw_direct_read(other, way);
      } else {
        results_.raw_reads[way].push_back(slowest_seconds([&] { other.read(workload_.scratch()); }));
      }
    }
  }

  /// `state` lasts from one repeat to the next, as in a training job. A job restores once, so that takes a new mesh.
  void library(Case& one, const State& state) {
    workload_.fill(one.save_layout);
    const SaveOptions how{.writer = writer_named(one.writer), .storage = options_.storage};
    if (options_.warm_up && !one.samples.contains("save")) {
      one.samples["first_save"].push_back(slowest_seconds([&] { save(path_, state, how); }));
      clear();
    }
    prepare_to_write();
    record(one, "save", [&] {
      const SaveReport report = save(path_, state, how);
      one.writer_that_ran = report.writer;
      return Report(report);
    });
    if (!prepare_to_read()) return;
    const State target = workload_.state(make_reading_mesh(), as_read(one.restore_layout));
    record(one, "restore", [&] { return restore(path_, target); });
    workload_.check(as_read(one.restore_layout));
  }

  void plain_hdf5(Case& one) {
    make_shared_directory(path_);
    workload_.fill(one.save_layout);
    prepare_to_write();
    one.samples["hdf5_save"].push_back(slowest_seconds([&] {
      write_plain_hdf5(path_ / "written.h5", workload_.shards(one.save_layout), workload_.memory().host_bytes());
    }));
    // At each open, Open MPI makes a side file named after the file. It hangs if a node has the last one cached.
    if (world_rank() == 0) std::filesystem::rename(path_ / "written.h5", path_ / "plain.h5");
    if (!prepare_to_read()) return;
    one.samples["hdf5_restore"].push_back(slowest_seconds([&] {
      read_plain_hdf5(path_ / "plain.h5", workload_.shards(as_read(one.restore_layout)), workload_.scratch());
    }));
    workload_.check(as_read(one.restore_layout));
  }

 private:
  void raw_direct_read(const RawIo& io, const std::string& way) {
    const auto seconds = seconds_unless_refused([&] { return io.read_direct(workload_.scratch()); });
    if (seconds) results_.raw_direct_reads[way].push_back(*seconds);
  }

  void prepare_to_write() const { wake_memory_for(path_.parent_path(), total_bytes(workload_.model())); }

  bool prepare_to_read() {
    if (!options_.measures("restore")) return false;
    workload_.poison();
    if (!drop_from_cache(path_)) results_.cold = false;
    return true;
  }

  void record(Case& one, const std::string& call, const std::function<Report()>& work) const {
    Report report;
    peak_.restart();
    one.samples[call].push_back(slowest_seconds([&] { report = work(); }));
    one.samples[call + "_memory_bytes"].push_back(world_maximum(static_cast<double>(peak_.bytes())));
    for (const auto& [phase, seconds] : phases_of_slowest(report)) one.phases[call][phase].push_back(seconds);
  }

  const Options& options_;
  Workload& workload_;
  ScratchDirectory& scratch_;
  std::filesystem::path path_;
  Results& results_;
  PeakMemory peak_;
};

}  // namespace

void measure_blocking(const Options& options, Workload& workload, ScratchDirectory& scratch, Results& results) {
  Trials trials(options, workload, scratch, results);
  std::vector<std::function<void()>> round;
  for (const std::string& way : options.raw_ways) {
    if (!options.measures("raw")) break;
    if (repeats_another_way(way, options, total_bytes(workload.model()))) {
      results.raw_left_out[way] = "a rank writes too little for any page to be dropped";
    } else {
      round.emplace_back([&] { trials.raw(way); });
    }
  }
  for (Case& one : results.cases) {
    if (options.measures("save") || options.measures("restore")) {
      round.emplace_back([&, state = workload.state(make_mesh(), one.save_layout)] { trials.library(one, state); });
    }
    if (options.measures("hdf5") && one.writer == options.writers.front()) {
      round.emplace_back([&] { trials.plain_hdf5(one); });
    }
  }
  start_libraries(scratch.new_path());
  for (int repeat = 0; repeat < options.repeats; ++repeat) {
    for (const auto& trial : round) {
      trial();
      trials.clear();
    }
    // Storage that drifts then favours no trial.
    std::reverse(round.begin(), round.end());
  }
}

}  // namespace meshckpt::bench
