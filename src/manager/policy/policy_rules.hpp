#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "manager/run/retention.hpp"
#include "meshckpt/policy.hpp"

namespace meshckpt::internal {

/// A `SavePolicy`, flattened: it saves when any rule says so. The rules are apart by what it takes to agree on them.
struct PolicyRules {
  /// Pairs of `n` and `min_step`.
  std::set<std::pair<std::int64_t, std::int64_t>> multiples = {};
  std::set<std::int64_t> steps = {};
  std::optional<double> seconds = {};
  std::set<std::pair<std::string, Better>> metrics = {};
  std::vector<std::function<bool(std::int64_t, const Metrics&)>> functions = {};

  [[nodiscard]] static const PolicyRules& of(const SavePolicy& policy);
  [[nodiscard]] SavePolicy to_policy() &&;

  /// What every rank can tell by itself.
  [[nodiscard]] bool saves_by_step(std::int64_t step) const;
  /// What a rank tells by its own clock.
  [[nodiscard]] bool saves_by_clock(std::chrono::duration<double> since_last_save) const noexcept {
    return seconds && since_last_save.count() >= *seconds;
  }
  /// Whether the decision can depend on what only some ranks know in this very call.
  [[nodiscard]] bool needs_ballot() const noexcept { return !metrics.empty() || !functions.empty(); }
};

/// The best value so far of each metric that a policy watches. Equal on all ranks.
class BestMetrics {
 public:
  BestMetrics() = default;
  explicit BestMetrics(const PolicyRules& rules);

  [[nodiscard]] bool improved_by(const Metrics& metrics) const;
  void record(const Metrics& metrics);
  /// Records a stored step: its own metrics, and what `carry` put in its attributes.
  void record(const Metadata& stored);
  /// Notes the records that `metrics` do not beat, so that they outlive the steps that set them.
  void carry(const Metrics& metrics, Attributes& attributes) const;

  static auto fields(auto& s) { return std::tie(s.best_); }

 private:
  using Rule = std::pair<std::string, Better>;
  /// NaN until there is a value.
  std::map<Rule, double> best_;
};

}  // namespace meshckpt::internal
