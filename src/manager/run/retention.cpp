#include "manager/run/retention.hpp"

#include <algorithm>
#include <cmath>

#include "base/errors.hpp"
#include "storage/posix/caches.hpp"
#include "storage/sources/checkpoint_source.hpp"
#include "storage/write/commit.hpp"

namespace meshckpt::internal {
namespace {

/// Keeps the oldest step, and then each that `is_far` from the last one so kept.
template <class IsFar>
void keep_spaced(const GoodSteps& steps, std::set<std::int64_t>& kept, IsFar is_far) {
  const GoodSteps::value_type* last = nullptr;
  for (const auto& step : steps) {
    if (last != nullptr && !is_far(*last, step)) continue;
    kept.insert(step.first);
    last = &step;
  }
}

/// A restore may have set it aside since the sweep was planned, or a roll-back may have given it up.
bool still_stands(const StepFolder& folder) {
  const auto last = unfinished_roll_back(folder.path.parent_path());
  return (!last || *last >= folder.step) && examine(folder.path).has_value();
}

}  // namespace

void check_retention(const Retention& rules) {
  const auto require = [](bool holds, std::string_view rule) {
    if (!holds) fail(ErrorCode::invalid_argument, "{}", rule);
  };
  require(rules.keep_last_n >= 1, "keep_last_n must be at least 1, since the newest step always stays");
  require(rules.keep_every_n_steps >= 0, "keep_every_n_steps must be 0 or more");
  require(rules.keep_period >= 0, "keep_period must be 0 or more");
  require(rules.keep_every_n_seconds >= 0, "keep_every_n_seconds must be 0 or more");
  require(rules.keep_best.n >= 0, "keep_best.n must be 0 or more");
  require((rules.keep_best.n == 0) == rules.keep_best.metric.empty(), "keep_best needs both n and a metric");
}

GoodSteps read_good_steps(const RunListing& listing, const std::function<void()>& heartbeat) {
  GoodSteps good;
  if (!listing.committed.empty()) await_current_names_in(listing.committed.front().path.parent_path());
  for (const StepFolder& folder : listing.committed) {
    if (heartbeat) heartbeat();
    const auto read = [&](Caching caching) {
      return FirstFailure().attempt([&] {
        good.emplace(folder.step, read_checkpoint_inventory(folder.path, Detail::summary, caching).metadata);
      });
    };
    // Twice, so that one passing failure does not hide a step from retention for as long as the job lives.
    if (!read(Caching::allowed)) read(Caching::bypassed);
  }
  return good;
}

bool is_better(double value, double other, Better better) noexcept {
  if (std::isnan(value) || std::isnan(other)) return !std::isnan(value);
  return better == Better::lower ? value < other : value > other;
}

std::vector<std::int64_t> rank_steps(const GoodSteps& steps, const std::string& metric, Better better) {
  std::vector<std::int64_t> ranked;
  for (const auto& [step, metadata] : steps) {
    const auto found = metadata.metrics.find(metric);
    if (found != metadata.metrics.end() && !std::isnan(found->second)) ranked.push_back(step);
  }
  std::ranges::stable_sort(ranked, [&](std::int64_t a, std::int64_t b) {
    return is_better(steps.at(a).metrics.at(metric), steps.at(b).metrics.at(metric), better);
  });
  return ranked;
}

std::set<std::int64_t> steps_to_keep(const GoodSteps& steps, const Retention& rules) {
  std::set<std::int64_t> kept;
  for (auto step = steps.rbegin(); step != steps.rend() && std::ssize(kept) < rules.keep_last_n; ++step) {
    kept.insert(kept.begin(), step->first);
  }
  if (rules.keep_every_n_steps > 0) {
    keep_spaced(steps, kept,
                [&](const auto& a, const auto& b) { return b.first - a.first >= rules.keep_every_n_steps; });
  }
  if (rules.keep_every_n_seconds > 0) {
    keep_spaced(steps, kept, [&](const auto& a, const auto& b) {
      using Wide = std::chrono::duration<long double>;  // wide enough for any two stored times
      return (Wide(b.second.time.time_since_epoch()) - Wide(a.second.time.time_since_epoch())).count() >=
             rules.keep_every_n_seconds;
    });
  }
  for (const auto& [step, metadata] : steps) {
    if (rules.keep_period > 0 && step % rules.keep_period == 0) kept.insert(kept.end(), step);
  }
  const std::vector<std::int64_t> ranked = rank_steps(steps, rules.keep_best.metric, rules.keep_best.better);
  kept.insert(ranked.begin(), ranked.begin() + std::min(rules.keep_best.n, std::ssize(ranked)));
  return kept;
}

Sweep plan_sweep(const RunListing& listing, const GoodSteps& good, const Retention& rules) {
  check_retention(rules);
  Sweep sweep;
  GoodSteps present;
  for (const StepFolder& folder : listing.committed) {
    if (const auto found = good.find(folder.step); found != good.end()) {
      present.insert(present.end(), *found);
      sweep.newest = folder;
    }
  }
  const std::set<std::int64_t> kept = steps_to_keep(present, rules);
  for (const StepFolder& folder : listing.committed) {
    if (present.contains(folder.step) && !kept.contains(folder.step)) sweep.steps.push_back(folder);
  }
  for (const StepFolder& folder : listing.unfinished) {
    if (sweep.newest && folder.step <= sweep.newest->step) sweep.unfinished.push_back(folder);
  }
  sweep.trash = listing.trash;
  return sweep;
}

std::optional<Sweep> plan_sweep_unlisted(const std::filesystem::path& dir, const GoodSteps& good,
                                         const Retention& rules) {
  constexpr std::size_t most_lookups = 64;
  const auto folder_of = [&](std::int64_t step) { return StepFolder{step, dir / step_name(step)}; };
  const std::set<std::int64_t> kept = steps_to_keep(good, rules);
  if (kept.size() == good.size()) return Sweep{};

  // A step goes because of later ones, of the one before it, and of the best.
  auto first = std::ranges::find_if(good, [&](const auto& step) { return !kept.contains(step.first); });
  if (first != good.begin()) --first;
  std::vector<std::int64_t> relied_on = rank_steps(good, rules.keep_best.metric, rules.keep_best.better);
  relied_on.resize(std::min(rules.keep_best.n, std::ssize(relied_on)));
  Sweep sweep{.steps = {}, .unfinished = {}, .trash = {}, .newest = folder_of(good.rbegin()->first)};
  for (; first != good.end(); ++first) {
    relied_on.push_back(first->first);
    if (relied_on.size() > most_lookups) return std::nullopt;
    if (!kept.contains(first->first)) sweep.steps.push_back(folder_of(first->first));
  }
  const auto stands = [&](std::int64_t step) { return examine(folder_of(step).path).has_value(); };
  return std::ranges::all_of(relied_on, stands) ? std::optional(std::move(sweep)) : std::nullopt;
}

Sweep apply_sweep(const Sweep& sweep, const std::function<void()>& before_each) {
  Sweep done{.steps = {}, .unfinished = {}, .trash = sweep.trash, .newest = sweep.newest};
  const auto delete_each = [&](const std::vector<StepFolder>& folders, std::vector<StepFolder>& deleted) {
    for (const StepFolder& folder : folders) {
      if (before_each) before_each();
      if (!sweep.newest || !still_stands(*sweep.newest)) return;
      delete_directory(folder.path);
      deleted.push_back(folder);
    }
  };
  delete_each(sweep.steps, done.steps);
  delete_each(sweep.unfinished, done.unfinished);
  for (const std::filesystem::path& trash : sweep.trash) {
    if (before_each) before_each();
    delete_directory(trash);
  }
  return done;
}

}  // namespace meshckpt::internal
