#include "manager/policy/policy_rules.hpp"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <limits>

#include "base/errors.hpp"

namespace meshckpt {
namespace internal {
namespace {

constexpr double no_value = std::numeric_limits<double>::quiet_NaN();

std::string record_attribute(const std::pair<std::string, Better>& rule) {
  return fmt::format("meshckpt.{}.{}", rule.second == Better::lower ? "lowest" : "highest", rule.first);
}

double metric_or_nan(const Metrics& metrics, const std::string& name) {
  const auto found = metrics.find(name);
  return found == metrics.end() ? no_value : found->second;
}

double number_or_nan(const Attributes& attributes, const std::string& name) {
  double number = no_value;
  if (const auto found = attributes.find(name); found != attributes.end()) {
    const std::string& text = found->second;
    if (std::from_chars(text.data(), text.data() + text.size(), number).ptr != text.data() + text.size())
      return no_value;
  }
  return number;
}

}  // namespace

const PolicyRules& PolicyRules::of(const SavePolicy& policy) {
  static const PolicyRules every_call{.multiples = {{1, 0}}};
  return policy.rules_ ? *policy.rules_ : every_call;
}

SavePolicy PolicyRules::to_policy() && {
  SavePolicy policy;
  policy.rules_ = std::make_shared<const PolicyRules>(std::move(*this));
  return policy;
}

bool PolicyRules::saves_by_step(std::int64_t step) const {
  const auto is_due = [step](const auto& rule) { return step >= rule.second && step % rule.first == 0; };
  return steps.contains(step) || std::ranges::any_of(multiples, is_due);
}

BestMetrics::BestMetrics(const PolicyRules& rules) {
  for (const Rule& rule : rules.metrics) best_.emplace(rule, no_value);
}

bool BestMetrics::improved_by(const Metrics& metrics) const {
  return std::ranges::any_of(best_, [&](const auto& record) {
    return is_better(metric_or_nan(metrics, record.first.first), record.second, record.first.second);
  });
}

void BestMetrics::record(const Metrics& metrics) {
  for (auto& [rule, best] : best_) {
    if (const double value = metric_or_nan(metrics, rule.first); is_better(value, best, rule.second)) best = value;
  }
}

void BestMetrics::record(const Metadata& stored) {
  record(stored.metrics);
  for (auto& [rule, best] : best_) {
    const double carried = number_or_nan(stored.attributes, record_attribute(rule));
    if (is_better(carried, best, rule.second)) best = carried;
  }
}

void BestMetrics::carry(const Metrics& metrics, Attributes& attributes) const {
  for (const auto& [rule, best] : best_) {
    if (is_better(best, metric_or_nan(metrics, rule.first), rule.second)) {
      attributes[record_attribute(rule)] = fmt::format("{}", best);
    }
  }
}

}  // namespace internal

using internal::fail;
using internal::PolicyRules;

SavePolicy::SavePolicy() = default;

SavePolicy every_n_steps(std::int64_t n, std::int64_t min_step) {
  if (n <= 0) fail(ErrorCode::invalid_argument, "every_n_steps needs a positive number of steps, not {}", n);
  return PolicyRules{.multiples = {{n, min_step}}}.to_policy();
}

SavePolicy every_n_steps_and_last(std::int64_t n, std::int64_t last_step, std::int64_t min_step) {
  return any_of({every_n_steps(n, min_step), at_steps({last_step})});
}

SavePolicy at_steps(const std::vector<std::int64_t>& steps) {
  return PolicyRules{.steps = {steps.begin(), steps.end()}}.to_policy();
}

SavePolicy every_n_seconds(double seconds) {
  if (std::isnan(seconds) || seconds <= 0) {
    fail(ErrorCode::invalid_argument, "every_n_seconds needs a positive time, not {}", seconds);
  }
  return PolicyRules{.seconds = seconds}.to_policy();
}

SavePolicy best_metric(std::string metric, Better better) {
  if (metric.empty()) fail(ErrorCode::invalid_argument, "best_metric needs the name of a metric");
  return PolicyRules{.metrics = {{std::move(metric), better}}}.to_policy();
}

SavePolicy save_when(std::function<bool(std::int64_t step, const Metrics& metrics)> wanted) {
  if (!wanted) fail(ErrorCode::invalid_argument, "save_when needs a function");
  return PolicyRules{.functions = {std::move(wanted)}}.to_policy();
}

SavePolicy any_of(const std::vector<SavePolicy>& policies) {
  PolicyRules all;
  for (const SavePolicy& policy : policies) {
    const PolicyRules& rules = PolicyRules::of(policy);
    all.multiples.insert(rules.multiples.begin(), rules.multiples.end());
    all.steps.insert(rules.steps.begin(), rules.steps.end());
    all.metrics.insert(rules.metrics.begin(), rules.metrics.end());
    all.functions.insert(all.functions.end(), rules.functions.begin(), rules.functions.end());
    if (rules.seconds) all.seconds = std::min(*rules.seconds, all.seconds.value_or(*rules.seconds));
  }
  return std::move(all).to_policy();
}

}  // namespace meshckpt
