#include "manager/saving/frozen_copies.hpp"

#include <algorithm>

namespace meshckpt::internal {

std::optional<std::int64_t> FrozenCopies::step_to_link(std::optional<std::int64_t> kept_before) const {
  for (auto copy = copies_.rbegin(); copy != copies_.rend(); ++copy) {
    if (!kept_before || !std::ranges::binary_search(*copy, *kept_before)) return copy->back();
  }
  return std::nullopt;
}

void FrozenCopies::record(std::int64_t step, std::optional<std::int64_t> source, bool has_linked) {
  std::vector<std::int64_t> steps;
  const auto tried = std::ranges::find_if(copies_, [&](const auto& copy) { return copy.back() == source; });
  if (tried != copies_.end()) {
    if (has_linked) steps = std::move(*tried);
    copies_.erase(tried);
  }
  steps.push_back(step);
  if (std::ssize(steps) < most_steps_per_copy_) copies_.push_back(std::move(steps));
}

}  // namespace meshckpt::internal
