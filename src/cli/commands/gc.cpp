#include <algorithm>

#include "base/text.hpp"
#include "cli/commands/commands.hpp"
#include "cli/input/source.hpp"
#include "cli/terminal/output.hpp"

namespace meshckpt::internal::cli {
namespace {

/// A misspelt metric would protect no step, and the best ones would go.
void require_metric(const GoodSteps& good, const KeepBest& rule) {
  if (rule.n == 0 || good.empty()) return;
  if (std::ranges::any_of(good, [&](const auto& step) { return step.second.metrics.contains(rule.metric); })) return;
  fail(ErrorCode::invalid_argument, "no step has the metric \"{}\" (the newest has: {})", rule.metric,
       format_metrics(good.rbegin()->second.metrics));
}

std::vector<StepFolder> steps_left(const RunListing& listing, const Sweep& sweep) {
  std::vector<StepFolder> left = listing.committed;
  std::erase_if(left, [&](const StepFolder& folder) {
    return std::ranges::find(sweep.steps, folder.step, &StepFolder::step) != sweep.steps.end();
  });
  return left;
}

Json step_numbers(std::span<const StepFolder> folders) {
  Json::Items steps;
  for (const StepFolder& folder : folders) steps.emplace_back(folder.step);
  return Json::array(steps);
}

std::vector<std::string> leftovers_of(const Sweep& sweep) {
  std::vector<std::string> paths(sweep.trash.begin(), sweep.trash.end());
  for (const StepFolder& folder : sweep.unfinished) paths.push_back(folder.path.string());
  return paths;
}

void print_sweep(const Request& request, const Sweep& sweep, std::span<const StepFolder> left) {
  const std::string verb = request.dry_run ? "would delete " : "deleted ";
  const std::vector<std::string> leftovers = leftovers_of(sweep);
  for (const StepFolder& folder : sweep.steps) print_line(verb + folder.path.string());
  for (const std::string& path : leftovers) print_line(verb + path);
  print_line(fmt::format("{}{} and {}; {} left{}", verb, counted(std::ssize(sweep.steps), "step"),
                         counted(std::ssize(leftovers), "leftover"), counted(std::ssize(left), "step"),
                         request.retention ? "" : " (no --keep flag was given, so all steps stay)"));
}

}  // namespace

Status run_gc(const Request& request, LaunchedTeam& /*team*/) {
  const Retention rules = request.retention.value_or(Retention());
  check_retention(rules);
  const RunListing listing = list_existing_run(request.path);
  const GoodSteps good = read_good_steps(listing);
  require_metric(good, rules.keep_best);

  Sweep sweep = plan_sweep(listing, good, rules);
  if (!request.retention) sweep.steps.clear();
  if (!request.dry_run) sweep = apply_sweep(sweep);

  const std::vector<StepFolder> left = steps_left(listing, sweep);
  for (const StepFolder& folder : left) {
    if (!good.contains(folder.step)) print_note(folder.path.string() + " cannot be read: it is kept, and not counted");
  }
  if (request.json) {
    print_json(Json::object({{"path", request.path.string()},
                             {"dry_run", request.dry_run},
                             {"deleted", step_numbers(sweep.steps)},
                             {"kept", step_numbers(left)},
                             {"leftovers", Json::array_of(leftovers_of(sweep))}}));
  } else {
    print_sweep(request, sweep, left);
  }
  return Status::success;
}

}  // namespace meshckpt::internal::cli
