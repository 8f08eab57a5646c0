#include "cli/input/source.hpp"

#include <cerrno>

#include "cli/terminal/output.hpp"
#include "storage/format/format.hpp"
#include "storage/posix/caches.hpp"
#include "storage/posix/mistaken_path.hpp"
#include "storage/sources/checkpoint_source.hpp"
#include "storage/sources/foreign_run.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::internal::cli {

RunListing list_existing_run(const std::filesystem::path& run) {
  refuse_mistaken_path(run);
  await_current_source(run);
  await_current_names_in(run);
  if (!std::filesystem::exists(run)) throw system_error(ENOENT, "list", run);
  if (find_checkpoint(run)) {
    fail_on(run.string(), ErrorCode::invalid_argument, "this is one checkpoint: name the run folder that holds steps");
  }
  return list_run(run);
}

StepFolder newest_step(const std::filesystem::path& run, const RunListing& listing) {
  if (!listing.committed.empty()) return listing.committed.back();
  fail_on(run.string(), ErrorCode::not_found, "it holds no finished step");
}

std::filesystem::path resolve_source(const std::filesystem::path& path) {
  if (path.empty()) fail(ErrorCode::invalid_argument, "the path is empty");
  await_current_source(path);
  if (auto checkpoint = find_checkpoint(path)) return *std::move(checkpoint);
  if (path.filename() == format::main_file && is_step_folder(path.parent_path())) return path.parent_path();
  if (!std::filesystem::is_directory(path)) return path;
  if (const ForeignRun other = list_foreign_run(path); !other.steps.empty()) {
    if (!other.unnumbered.empty()) print_note(unnumbered_note(path, other.unnumbered));
    return other.steps.back().path;
  }
  const RunListing run = list_run(path);
  const bool is_run = !(run.committed.empty() && run.unfinished.empty() && run.set_aside.empty());
  return is_run ? newest_step(path, run).path : path;
}

Source open_source(Team& team, const std::filesystem::path& path, Detail detail) {
  return team.from_root("read metadata", [&] {
    const std::filesystem::path resolved = resolve_source(path);
    return Source{resolved.string(), read_inventory_to_examine(resolved, detail)};
  });
}

}  // namespace meshckpt::internal::cli
