#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/input/source.hpp"
#include "cli/terminal/output.hpp"
#include "cli/verification.hpp"

namespace meshckpt::internal::cli {
namespace {

Json verification_json(const Verification& result) {
  Json::Items damaged;
  for (const Damage& damage : result.damage) {
    damaged.push_back(Json::object(
        {{"kind", damage.kind}, {"name", damage.name}, {"cause", damage.cause}, {"faults", damage.faults}}));
  }
  return Json::object({{"path", result.path},
                       {"ok", result.damage.empty()},
                       {"kind", result.kind ? Json(kind_name(*result.kind)) : Json()},
                       {"tensors", result.kind ? Json(result.tensors) : Json()},
                       {"bytes", result.kind ? Json(result.bytes) : Json()},
                       {"damaged", Json::array(damaged)}});
}

void print_verification(const Verification& result) {
  for (const Damage& damage : result.damage) {
    const std::string more =
        damage.faults > 1 ? fmt::format(" (and {})", counted(damage.faults - 1, "more fault")) : "";
    print_line(fmt::format("damaged {} {}: {}{}", damage.kind, damage.name, damage.cause, more));
  }
  std::string verdict = "damaged";
  if (result.damage.empty()) {
    verdict = result.kind == SourceKind::checkpoint ? "ok" : "whole and readable, but it has no checksums to check";
  }
  const std::string extent = result.kind
                                 ? fmt::format("{}, {}", counted(result.tensors, "tensor"), format_bytes(result.bytes))
                                 : "its tensors could not be checked";
  print_line(fmt::format("{}: {} ({})", result.path, verdict, extent));
}

}  // namespace

Status run_verify(const Request& request, Team& team) {
  const Verification result = verify_source(request.path, team);
  if (team.is_root() && request.json) print_json(verification_json(result));
  if (team.is_root() && !request.json) print_verification(result);
  return result.damage.empty() ? Status::success : Status::damaged_or_different;
}

}  // namespace meshckpt::internal::cli
