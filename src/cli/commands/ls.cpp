#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/input/source.hpp"
#include "cli/terminal/output.hpp"
#include "storage/posix/directory.hpp"
#include "storage/sources/checkpoint_source.hpp"
#include "storage/sources/foreign_run.hpp"
#include "storage/sources/read_inventory.hpp"

namespace meshckpt::internal::cli {
namespace {

struct ListedStep {
  std::optional<std::int64_t> step;
  std::filesystem::path path;
  /// "ok", "damaged", "unreadable", "unfinished" or "rolled_back".
  std::string_view status = "ok";
  /// Why it is not ok.
  std::string detail = {};
  std::optional<Metadata> metadata = {};
  std::int64_t bytes = 0;
};

/// Adds a committed step to `steps`, unless a running job has deleted it since it was listed.
void examine_step(std::vector<ListedStep>& steps, ListedStep listed, const Request& request, LaunchedTeam& team) {
  try {
    listed.metadata = read_checkpoint_inventory(listed.path, Detail::summary).metadata;
    if (!listed.step) listed.step = listed.metadata->step;
    const std::vector<Damage> damage =
        request.verify ? verify_with_progress_bar(listed.path, team).damaged : std::vector<Damage>();
    if (!damage.empty()) fail_on(damage[0].name, ErrorCode::corrupt, "{}", damage[0].cause);
  } catch (const Error& error) {
    std::error_code gone;
    if (error.code() == ErrorCode::not_found && !std::filesystem::is_symlink(listed.path, gone)) return;
    listed.status = error.code() == ErrorCode::corrupt ? "damaged" : "unreadable";
    listed.detail = error.what();
  }
  steps.push_back(std::move(listed));
}

std::vector<ListedStep> list_steps(const Request& request, LaunchedTeam& team) {
  std::vector<ListedStep> steps;
  await_current_source(request.path);
  if (const auto checkpoint = find_checkpoint(request.path)) {
    examine_step(steps, {std::nullopt, *checkpoint}, request, team);
  } else {
    const RunListing run = list_existing_run(request.path);
    for (const StepFolder& folder : run.committed) examine_step(steps, {folder.step, folder.path}, request, team);
    const auto add = [&](const std::vector<StepFolder>& folders, std::string_view status, const std::string& detail) {
      for (const StepFolder& folder : folders) steps.push_back({folder.step, folder.path, status, detail});
    };
    add(run.set_aside, "damaged", "a restore set it aside");
    add(run.rolled_back, "rolled_back", "it is being deleted");
    add(run.unfinished, "unfinished", "a save that is under way, or that died");
  }
  for (ListedStep& listed : steps) listed.bytes = bytes_in_folder(listed.path);
  std::ranges::stable_sort(steps, {}, &ListedStep::step);
  return steps;
}

Json steps_json(const Request& request, std::span<const ListedStep> steps) {
  Json::Items items;
  for (const ListedStep& listed : steps) {
    const std::optional<Metadata>& metadata = listed.metadata;
    items.push_back(Json::object({{"step", listed.step},
                                  {"path", listed.path.string()},
                                  {"status", listed.status},
                                  {"detail", listed.detail.empty() ? Json() : Json(listed.detail)},
                                  {"bytes", listed.bytes},
                                  {"time", metadata ? Json(utc_time(metadata->time)) : Json()},
                                  {"metrics", Json::object_of(metadata ? metadata->metrics : Metrics())}}));
  }
  return Json::object({{"path", request.path.string()}, {"steps", Json::array(items)}});
}

void print_steps(const Request& request, std::span<const ListedStep> steps) {
  if (steps.empty()) {
    print_line(request.path.string() + " holds no steps");
    FirstFailure().attempt([&] {
      const ForeignRun other = list_foreign_run(request.path);
      if (other.steps.empty()) return;
      print_note(
          fmt::format("it has {} of another library, which import converts", counted(std::ssize(other.steps), "step")));
    });
    return;
  }
  Table table("rlrll");
  table.add({"STEP", "STATUS", "SIZE", "TIME", "METRICS"});
  for (const ListedStep& listed : steps) {
    table.add({listed.step ? std::to_string(*listed.step) : "-", std::string(listed.status), format_bytes(listed.bytes),
               listed.metadata ? utc_time(listed.metadata->time) : "-",
               listed.metadata ? format_metrics(listed.metadata->metrics) : ""});
  }
  table.print();
  for (const ListedStep& listed : steps) {
    if (!listed.detail.empty()) print_line(listed.path.filename().string() + ": " + listed.detail);
  }
}

}  // namespace

Status run_ls(const Request& request, LaunchedTeam& team) {
  if (request.local_dir) return list_local_steps(request);
  const std::vector<ListedStep> steps = list_steps(request, team);
  if (request.json) {
    print_json(steps_json(request, steps));
  } else {
    print_steps(request, steps);
  }
  const auto any = [&](std::string_view status) { return std::ranges::count(steps, status, &ListedStep::status) > 0; };
  if (any("damaged")) return Status::damaged_or_different;
  return any("unreadable") ? Status::error : Status::success;
}

Status run_latest(const Request& request, LaunchedTeam& /*team*/) {
  const StepFolder newest = newest_step(request.path, list_existing_run(request.path));
  if (request.json) {
    print_json(Json::object({{"step", newest.step}, {"path", newest.path.string()}}));
  } else if (::isatty(STDOUT_FILENO) == 1) {
    print_line(newest.path.string());
  } else {
    (void)std::puts(newest.path.c_str());  // a script needs the very bytes, which the user gave
  }
  return Status::success;
}

}  // namespace meshckpt::internal::cli
