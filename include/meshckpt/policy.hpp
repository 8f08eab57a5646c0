#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "meshckpt/metadata.hpp"

namespace meshckpt {

namespace internal {
struct PolicyRules;
}

/// Which values of a metric are the good ones. NaN is never better than anything.
enum class Better { lower, higher };

/// Says at which steps a `Checkpointer` saves. A cheap, immutable value, made by the functions below.
/// All ranks must give the same policy, and they always reach one decision.
class SavePolicy {
 public:
  /// Saves at every call.
  SavePolicy();

 private:
  friend struct internal::PolicyRules;
  std::shared_ptr<const internal::PolicyRules> rules_;
};

/// Multiples of `n`, from `min_step` on. Throws unless `n` is positive.
[[nodiscard]] SavePolicy every_n_steps(std::int64_t n, std::int64_t min_step = 1);

/// `every_n_steps`, and `last_step` too.
[[nodiscard]] SavePolicy every_n_steps_and_last(std::int64_t n, std::int64_t last_step, std::int64_t min_step = 1);

/// The listed steps. With none, only forced saves and preemption save.
[[nodiscard]] SavePolicy at_steps(const std::vector<std::int64_t>& steps);

/// Once `seconds` have passed since the last save or restore, or since the `Checkpointer` was made. Ranks agree on the
/// clock with a lag: see `CheckpointerOptions::agreement_lag`. Throws unless `seconds` is positive.
[[nodiscard]] SavePolicy every_n_seconds(double seconds);

/// When the metric is strictly better than at every step saved so far, also before a restart. Of the ranks that pass
/// the metric, the lowest counts; if none does, this policy does not save. Every `save` call then waits for all ranks.
[[nodiscard]] SavePolicy best_metric(std::string metric, Better better);

/// When `wanted` returns true on any rank. It gets the metrics that this rank passed, and what it throws fails the call
/// on all ranks. Every `save` call then waits for all ranks.
[[nodiscard]] SavePolicy save_when(std::function<bool(std::int64_t step, const Metrics& metrics)> wanted);

/// When any of `policies` says so.
[[nodiscard]] SavePolicy any_of(const std::vector<SavePolicy>& policies);

/// Keeps the `n` steps with the best value of a metric. Of equal values the earlier step wins.
struct KeepBest {
  /// 0 turns the rule off.
  std::int64_t n = 0;
  std::string metric = {};
  Better better = Better::lower;
};

}  // namespace meshckpt
