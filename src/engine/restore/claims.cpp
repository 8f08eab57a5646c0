#include "engine/restore/claims.hpp"

namespace meshckpt::internal {

Claims::Claims(const Inventory& inventory, const AdaptedSource& source)
    : inventory_(inventory),
      first_rule_(inventory.tensors.size() + source.makers.size()),
      flags_(first_rule_ + source.rules.size()) {
  std::size_t position = inventory.tensors.size();
  for (const auto& made : source.makers) made_.emplace(made.first, position++);
}

void Claims::claim(std::string_view name, const Offer& offer) {
  if (const auto made = made_.find(name); made != made_.end()) flags_[made->second] = 1;
  if (!offer.is_tensor) return;
  for (const Offer* stored : stored_behind(offer)) flags_[stored->stored_tensor] = 1;
}

bool Claims::has(std::string_view name) const {
  const auto made = made_.find(name);
  return flags_[made != made_.end() ? made->second : inventory_.find_tensor(name).value()] != 0;
}

std::set<std::string> Claims::ignored() const {
  std::set<std::string> names(inventory_.skipped.begin(), inventory_.skipped.end());
  for (std::size_t i = 0; i < inventory_.tensors.size(); ++i) {
    if (flags_[i] == 0) names.insert(inventory_.tensors[i].info.name);
  }
  return names;
}

}  // namespace meshckpt::internal
