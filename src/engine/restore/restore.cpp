#include "engine/restore/restore.hpp"

#include "base/events.hpp"
#include "base/stopwatch.hpp"
#include "comm/slowest.hpp"
#include "engine/restore/restore_match.hpp"
#include "exchange/transport/device_setup.hpp"
#include "storage/sources/listed_files.hpp"

namespace meshckpt {
namespace internal {
namespace {

void agree_to_restore(MeshContext& mesh, const std::filesystem::path& path, const StateEntries& state,
                      const RestoreOptions& options) {
  FirstFailure failure;
  failure.attempt([&] {
    if (state.problem) throw Error(*state.problem);
    locate_tensors(mesh, state, options.stream);
    if (!options.replica_axis.empty()) (void)mesh.shape().axis_index(options.replica_axis);
    if (options.readers == Readers::first_group && options.replica_axis.empty()) {
      fail(ErrorCode::invalid_argument, "Readers::first_group needs a replica_axis");
    }
  });
  mesh.channel().agree(
      "restore", failure.error(),
      fmt::format("path {}, step {}, validation {}, readers {}, replica_axis '{}', per_rank {}, {} adapters",
                  (path / "").lexically_normal().string(), options.step ? std::to_string(*options.step) : "any",
                  static_cast<int>(options.validation), static_cast<int>(options.readers), options.replica_axis,
                  static_cast<int>(options.per_rank), options.adapters.size()));
}

void require_step(const Metadata& metadata, std::optional<std::int64_t> step) {
  if (!step || metadata.step == step) return;
  fail(ErrorCode::mismatch, "step {} was asked for, but it holds {}", *step,
       metadata.step ? fmt::format("step {}", *metadata.step) : "no step");
}

std::vector<std::string> entries_to_fill(const RestoreReport& report) {
  std::vector<std::string> names = report.restored;
  names.insert(names.end(), report.adapted.begin(), report.adapted.end());
  return names;
}

}  // namespace

RestoreReport restore_state(const std::filesystem::path& path, const State& state, const RestoreOptions& options,
                            std::vector<std::string>& touched) {
  const std::string action = "restore " + path.string();
  return doing(action, [&] {
    const Clock::time_point began = Clock::now();
    MeshContext& mesh = MeshContext::of(state.mesh());
    Channel& channel = mesh.channel();
    const Phase phase(channel.watch(), action);
    agree_to_restore(mesh, path, StateEntries::of(state), options);
    Listing listing = list_to_restore(mesh, path);
    require_step(listing.inventory->metadata, options.step);
    RestoreWork work;
    read_as_listed(channel, path, *listing.inventory,
                   [&] { work = match_state(mesh, listing, StateEntries::of(state), options); });
    // Rank 0 has less to hold while it plans.
    listing.all_blobs = std::vector<StoredBlob>();
    RestoreReport& report = work.report;
    report.phase_seconds["metadata"] = Seconds(Clock::now() - began).count();

    bool all_read = false;
    try {
      read_requests(mesh, path, listing, work, options);
      all_read = true;
      const Stopwatch stopwatch(report.phase_seconds["apply"]);
      channel.together("restored", [&] {
        for (const RestoreWork::Action& last : work.final_actions) run_callback(channel.watch(), last.name, last.run);
      });
    } catch (...) {
      touched = entries_to_fill(report);
      const auto is_set_last = [&](const std::string& name) { return !StateEntries::of(state).tensors.contains(name); };
      if (!all_read) std::erase_if(touched, is_set_last);
      throw;
    }
    report.settings.insert(mesh.settings().begin(), mesh.settings().end());
    report.slowest = find_slowest(channel, report.phase_seconds);
    report.seconds = Seconds(Clock::now() - began).count();
    report.tier = listing.inventory->kind == SourceKind::local_step ? local_tier : shared_tier;
    if (channel.is_root()) {
      const Transfer done{
          path, listing.inventory->metadata.step, report.bytes, report.seconds, report.seconds, {}, report.tier};
      mesh.log().log(transfer_record("restored", done));
    }
    return std::move(report);
  });
}

}  // namespace internal

RestoreReport restore(const std::filesystem::path& path, const State& state, const RestoreOptions& options) {
  std::vector<std::string> unused;
  return internal::restore_state(path, state, options, unused);
}

}  // namespace meshckpt
