#include <utility>

#include "base/errors.hpp"
#include "engine/adapters/rule.hpp"
#include "meshckpt/adapters.hpp"

namespace meshckpt::internal {
namespace {

using Rules = std::vector<std::shared_ptr<const Rule>>;

Changes one_after_another(const Offers& before, const Rules& steps) {
  if (steps.empty()) fail(ErrorCode::invalid_argument, "it has no steps");
  Offers offers = before;
  Changes all;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps[i]->own() && i + 1 < steps.size()) {
      fail(ErrorCode::invalid_argument, "step {} of {} is a custom adapter, which can only be the last", i + 1,
           steps.size());
    }
    const Changes changes = steps[i]->changes(offers);
    changes.apply_to(offers);
    for (const std::string& name : changes.taken) {
      if (all.made.erase(name) == 0) all.taken.insert(name);
    }
    all.made.insert(changes.made.begin(), changes.made.end());
  }
  return all;
}

}  // namespace
}  // namespace meshckpt::internal

namespace meshckpt::adapters {

// NOLINTNEXTLINE(performance-unnecessary-value-param): all of these functions take their arguments by value
Adapter chain(std::vector<Adapter> steps) {
  internal::Rules rules;
  std::string descriptions;
  for (const Adapter& step : steps) {
    rules.push_back(internal::Rule::of(step));
    descriptions += (descriptions.empty() ? "" : ", ") + rules.back()->description();
  }
  return std::make_shared<internal::Rule>(
      "chain(" + descriptions + ")",
      [rules](const internal::Offers& offers) { return internal::one_after_another(offers, rules); },
      rules.empty() ? nullptr : rules.back()->own());
}

}  // namespace meshckpt::adapters
