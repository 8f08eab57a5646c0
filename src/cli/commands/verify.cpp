#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/input/source.hpp"
#include "cli/terminal/output.hpp"
#include "cli/terminal/progress.hpp"

namespace meshckpt::internal::cli {
namespace {

Json verification_json(const std::filesystem::path& path, const VerifyReport& result) {
  const bool is_listed = !result.kind.empty();
  Json::Items damaged;
  for (const Damage& damage : result.damaged) {
    damaged.push_back(Json::object(
        {{"kind", damage.kind}, {"name", damage.name}, {"cause", damage.cause}, {"faults", damage.faults}}));
  }
  return Json::object({{"path", path.string()},
                       {"ok", result.ok()},
                       {"kind", is_listed ? Json(result.kind) : Json()},
                       {"tensors", is_listed ? Json(result.tensors) : Json()},
                       {"bytes", is_listed ? Json(result.file_bytes) : Json()},
                       {"damaged", Json::array(damaged)}});
}

void print_verification(const std::filesystem::path& path, const VerifyReport& result) {
  for (const Damage& damage : result.damaged) {
    const std::string more =
        damage.faults > 1 ? fmt::format(" (and {})", counted(damage.faults - 1, "more fault")) : "";
    print_line(fmt::format("damaged {} {}: {}{}", damage.kind, damage.name, damage.cause, more));
  }
  std::string verdict = "damaged";
  if (result.ok()) {
    verdict = result.kind == kind_name(SourceKind::checkpoint) ? "ok"
                                                               : "whole and readable, but it has no checksums to check";
  }
  const std::string extent =
      !result.kind.empty() ? fmt::format("{}, {}", counted(result.tensors, "tensor"), format_bytes(result.file_bytes))
                           : "its tensors could not be checked";
  print_line(fmt::format("{}: {} ({})", path.string(), verdict, extent));
}

}  // namespace

VerifyReport verify_with_progress_bar(const std::filesystem::path& path, LaunchedTeam& team) {
  std::optional<ProgressBar> bar;
  std::int64_t shown = 0;
  const VerifyOptions options{.progress = [&](const Progress& progress) {
    if (!bar) bar.emplace(team, "verifying", progress.bytes_total);
    if (progress.bytes_done > shown) bar->advance(progress.bytes_done - std::exchange(shown, progress.bytes_done));
  }};
  try {
    return team.size() > 1 ? verify(team.mesh(), path, options) : verify(path, options);
  } catch (const Error& error) {
    // Without the action: the command's messages start with the path, and scripts may match that.
    throw Error(error.code(), error.cause(), error.subject(), error.rank());
  }
}

Status run_verify(const Request& request, LaunchedTeam& team) {
  const std::filesystem::path path =
      team.from_root("find the source", [&] { return resolve_source(request.path).string(); });
  const VerifyReport result = verify_with_progress_bar(path, team);
  if (team.is_root() && request.json) print_json(verification_json(path, result));
  if (team.is_root() && !request.json) print_verification(path, result);
  return result.ok() ? Status::success : Status::damaged_or_different;
}

}  // namespace meshckpt::internal::cli
