#include "meshckpt/save.hpp"

#include "base/events.hpp"
#include "comm/slowest.hpp"
#include "engine/save/save_job.hpp"

namespace meshckpt {

SaveReport save(const std::filesystem::path& path, const State& state, const SaveOptions& options) {
  using namespace internal;
  const std::string action = "save " + path.string();
  return doing(action, [&] {
    const Clock::time_point began = Clock::now();
    MeshContext& mesh = MeshContext::of(state.mesh());
    const Phase phase(mesh.channel().watch(), action);
    const std::unique_ptr<SaveJob> job = SaveJob::begin(mesh, path, StateEntries::of(state), options, mesh.log());
    save_blocking(*job, mesh, options);
    SaveReport& report = job->report();
    report.slowest = find_slowest(mesh.channel(), report.phase_seconds);
    report.seconds = Seconds(Clock::now() - began).count();
    if (mesh.rank() == 0) {
      mesh.log().log(
          transfer_record("saved", {path, options.step, report.bytes, report.seconds, report.seconds, report.writer}));
    }
    return report;
  });
}

}  // namespace meshckpt
