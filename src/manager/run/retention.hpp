#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "manager/run/run_folder.hpp"
#include "meshckpt/metadata.hpp"
#include "meshckpt/policy.hpp"

/// Which steps stay, and deleting the rest. Everything here is local and needs no MPI.
namespace meshckpt::internal {

/// As in `CheckpointerOptions`.
struct Retention {
  std::int64_t keep_last_n = 2;
  std::int64_t keep_every_n_steps = 0;
  std::int64_t keep_period = 0;
  double keep_every_n_seconds = 0;
  KeepBest keep_best = {};
};

/// Throws `invalid_argument` for a rule that makes no sense.
void check_retention(const Retention& rules);

/// The steps that are good as far as is known. A committed step that is not among them is neither counted nor deleted.
using GoodSteps = std::map<std::int64_t, Metadata>;

/// The committed steps whose metadata can be read. It calls HDF5, so it is not for a background thread.
[[nodiscard]] GoodSteps read_good_steps(const RunListing& listing, const std::function<void()>& heartbeat = {});

[[nodiscard]] bool is_better(double value, double other, Better better) noexcept;
/// The steps that have `metric` and not as NaN, the best first.
[[nodiscard]] std::vector<std::int64_t> rank_steps(const GoodSteps& steps, const std::string& metric, Better better);
[[nodiscard]] std::set<std::int64_t> steps_to_keep(const GoodSteps& steps, const Retention& rules);

/// What applying retention would delete.
struct Sweep {
  std::vector<StepFolder> steps;
  /// Only those no newer than the newest committed step: the others may be live.
  std::vector<StepFolder> unfinished;
  std::vector<std::filesystem::path> trash;
  /// The newest good step, which the deletions rely on.
  std::optional<StepFolder> newest;
};

[[nodiscard]] Sweep plan_sweep(const RunListing& listing, const GoodSteps& good, const Retention& rules);

/// The old steps of the same sweep, from a few lookups. Nothing if it takes a listing to tell.
[[nodiscard]] std::optional<Sweep> plan_sweep_unlisted(const std::filesystem::path& dir, const GoodSteps& good,
                                                       const Retention& rules);

/// Deletes, and returns what it deleted. Safe beside a running job: a folder loses its name before it is emptied, one
/// that has gone meanwhile is passed over, and no step is deleted once `sweep.newest` has gone or is being rolled back.
/// `before_each` runs before every deletion, and stops the sweep by throwing.
Sweep apply_sweep(const Sweep& sweep, const std::function<void()>& before_each = {});

}  // namespace meshckpt::internal
