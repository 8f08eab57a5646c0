#include "meshckpt/save.hpp"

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
    job->report().seconds = Seconds(Clock::now() - began).count();
    return job->report();
  });
}

}  // namespace meshckpt
