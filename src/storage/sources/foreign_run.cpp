#include "storage/sources/foreign_run.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <map>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "storage/format/format.hpp"
#include "storage/posix/directory.hpp"
#include "storage/sources/json_walk.hpp"

namespace meshckpt::internal {
namespace {

/// As on object stores, Orbax can commit a step by writing a file, and then its folder has its name from the start.
bool awaits_orbax_commit(const std::filesystem::path& step) {
  const std::filesystem::path description = step / "_CHECKPOINT_METADATA";
  if (!is_file_now(description) || is_file_now(step / "commit_success.txt")) return false;
  const File file = File::open_to_read(description);
  bool is_open = false;
  // Damage is left for the reader to report.
  FirstFailure().attempt([&] {
    walk_json(file.read_text(0, std::min(file.size(), mib)), "it", [&](JsonPath path, const JsonItem& item) {
      is_open |= path.size() == 1 && path[0] == "commit_timestamp_nsecs" && item.kind == JsonItem::Kind::null;
    });
  });
  return is_open;
}

std::optional<ForeignPath> finished_checkpoint(const std::filesystem::path& path) {
  const std::string name = path.filename().string();
  if (name.starts_with('.') || is_unfinished_orbax_name(name) || awaits_orbax_commit(path)) return std::nullopt;
  if (is_folder_now(path)) return folder_as_foreign(path, list_names(path));
  const bool may_be_one =
      !path.has_extension() || std::ranges::count(foreign_extensions, path.extension().native()) > 0;
  return may_be_one && is_file_now(path) ? as_foreign(File::open_to_read(path)) : std::nullopt;
}

ForeignRun run_among(const std::filesystem::path& folder, std::vector<std::string> names) {
  const auto is_ours = [&](const std::string& name) {
    return name.starts_with("step_") && is_file_now(folder / name / format::main_file);
  };
  if (holds_safetensors(names) || std::ranges::any_of(names, is_ours)) return {};
  std::ranges::sort(names);
  ForeignRun run;
  std::map<std::int64_t, std::string> name_of_step;
  std::string prefix;
  for (const std::string& name : names) {
    const std::optional<NumberedName> numbered = step_in_name(folder / name);
    std::optional<ForeignPath> found;
    const auto look = [&] { found = finished_checkpoint(folder / name); };
    // What is no step, such as lost+found, need not be readable.
    numbered ? look() : (void)FirstFailure().attempt(look);
    if (found && !numbered) run.unnumbered.push_back(name);
    if (!found || !numbered) continue;
    if (!name_of_step.empty() && numbered->prefix != prefix) {
      fail_on(folder.string(), ErrorCode::invalid_argument,
              "it holds checkpoints that are numbered in different ways, such as {} and {}: name one",
              printable(name_of_step.begin()->second), printable(name));
    }
    prefix = numbered->prefix;
    if (const auto [other, is_new] = name_of_step.emplace(numbered->step, name); !is_new) {
      fail_on(folder.string(), ErrorCode::invalid_argument, "both {} and {} are step {}: name one",
              printable(other->second), printable(name), numbered->step);
    }
    run.steps.push_back({found->format, found->path, numbered->step});
  }
  std::ranges::sort(run.steps, {}, &ForeignPath::step);
  return run.steps.empty() ? ForeignRun() : run;
}

}  // namespace

ForeignRun list_foreign_run(const std::filesystem::path& folder) {
  if (!is_folder_now(folder)) return {};
  const std::vector<std::string> names = list_names(folder);
  return folder_as_foreign(folder, names) ? ForeignRun() : run_among(folder, names);
}

std::optional<ForeignPath> find_foreign(const std::filesystem::path& path) {
  if (!is_folder_now(path)) return prefix_as_foreign(path);
  const std::vector<std::string> names = list_names(path);
  if (auto found = folder_as_foreign(path, names)) return found;
  ForeignRun run = run_among(path, names);
  if (run.steps.empty()) return std::nullopt;
  if (!run.unnumbered.empty()) run.steps.back().warning = unnumbered_note(path, run.unnumbered);
  return run.steps.back();
}

std::string unnumbered_note(const std::filesystem::path& folder, const std::vector<std::string>& names) {
  return fmt::format("passed over in {}, since their names give no step: {}  (to read one, give its own path)",
                     folder.string(), printable(fmt::format("{}", fmt::join(names, ", "))));
}

}  // namespace meshckpt::internal
