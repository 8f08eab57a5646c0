#include <map>

#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/input/source.hpp"
#include "cli/terminal/output.hpp"
#include "manager/run/lineage.hpp"
#include "storage/local/held_blocks.hpp"
#include "storage/local/host_folder.hpp"

namespace meshckpt::internal::cli {
namespace {

/// What this host has of one step of one line.
struct HeldStep {
  /// "ok", "damaged" or "void".
  std::string_view status = "ok";
  std::vector<std::string> details = {};
  std::int64_t files = 0;
  std::int64_t own_bytes = 0;
  std::int64_t copied_bytes = 0;
};

using HeldSteps = std::map<std::pair<std::int64_t, std::string>, HeldStep>;

void add_file(HeldStep& step, const std::filesystem::path& path, bool checks_blocks) {
  try {
    HeldBlocks held;
    const std::size_t file = held.add(path);
    for (const LocalExtent& extent : held.files()[file].record.extents) {
      (extent.is_copy ? step.copied_bytes : step.own_bytes) += extent.span.bytes();
    }
    if (checks_blocks) HeldBlocks::require_sound(path, held.check(file, [] {}));
  } catch (const Error& error) {
    if (error.code() == ErrorCode::not_found) return;
    step.status = "damaged";
    step.details.emplace_back(error.what());
  }
  ++step.files;
}

void print_held_steps(const Request& request, const HostFolder& folder, const HeldSteps& steps) {
  if (steps.empty()) {
    print_line(
        fmt::format("{} holds no local step of {} in {}", host_name(), request.path.string(), *request.local_dir));
    return;
  }
  print_line(fmt::format("{}:{}", host_name(), folder.path().string()));
  Table table("rlrrr");
  table.add({"STEP", "STATUS", "FILES", "OWN", "COPIES"});
  for (const auto& [key, step] : steps) {
    table.add({std::to_string(key.first), std::string(step.status), std::to_string(step.files),
               format_bytes(step.own_bytes), format_bytes(step.copied_bytes)});
  }
  table.print();
  for (const auto& [key, step] : steps) {
    for (const std::string& detail : step.details) print_line(detail);
  }
}

Json held_steps_json(const HostFolder& folder, const HeldSteps& steps) {
  Json::Items items;
  for (const auto& [key, step] : steps) {
    items.push_back(Json::object({{"step", key.first},
                                  {"status", step.status},
                                  {"details", Json::array_of(step.details)},
                                  {"files", step.files},
                                  {"own_bytes", step.own_bytes},
                                  {"copied_bytes", step.copied_bytes}}));
  }
  return Json::object({{"host", host_name()}, {"path", folder.path().string()}, {"steps", Json::array(items)}});
}

}  // namespace

Status list_local_steps(const Request& request) {
  (void)list_existing_run(request.path);
  const Lineage lineage = read_lineage(request.path);
  const HostFolder folder(*request.local_dir, lineage.run);
  HeldSteps steps;
  bool any_damaged = false;
  for (const LocalFile& file : folder.step_files()) {
    HeldStep& step = steps[{file.step, file.line}];
    add_file(step, file.path, request.verify);
    if (!lineage.admits(file.line, file.step)) step.status = "void";
    any_damaged = any_damaged || step.status == "damaged";
  }
  request.json ? print_json(held_steps_json(folder, steps)) : print_held_steps(request, folder, steps);
  return any_damaged ? Status::damaged_or_different : Status::success;
}

}  // namespace meshckpt::internal::cli
