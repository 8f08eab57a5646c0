#include "manager/run/start_source.hpp"

#include <algorithm>
#include <vector>

#include "base/errors.hpp"
#include "manager/run/run_folder.hpp"
#include "storage/posix/caches.hpp"
#include "storage/sources/checkpoint_source.hpp"
#include "storage/sources/foreign_run.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::internal {
namespace {

std::vector<StepFolder> steps_of_any_run(const std::filesystem::path& path, const Logger& log) {
  await_current_source(path);
  std::error_code unknown;
  if (!std::filesystem::is_directory(path, unknown) || find_checkpoint(path)) return {};
  await_current_names_in(path);
  std::vector<StepFolder> steps;
  const ForeignRun other = list_foreign_run(path);
  if (!other.unnumbered.empty()) log.warning(unnumbered_note(path, other.unnumbered));
  for (const ForeignPath& found : other.steps) steps.push_back({found.step.value_or(0), found.path});
  return steps.empty() ? list_run(path).committed : steps;
}

}  // namespace

StartSource find_start_source(const std::filesystem::path& path, std::optional<std::int64_t> step, const Logger& log) {
  const std::vector<StepFolder> steps = steps_of_any_run(path, log);
  if (steps.empty()) return {path.string(), std::nullopt};
  const std::int64_t wanted = step.value_or(steps.back().step);
  const auto found = std::ranges::find(steps, wanted, &StepFolder::step);
  if (found == steps.end()) {
    fail_on(path, ErrorCode::not_found, "there is no step {}  (it has {} from {} to {})", wanted, steps.size(),
            steps.front().step, steps.back().step);
  }
  return {found->path.string(), wanted};
}

}  // namespace meshckpt::internal
