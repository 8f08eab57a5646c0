#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "engine/adapters/adapted_source.hpp"

namespace meshckpt::internal {

/// What is used of a source: by this rank at first, and after `share` by any rank.
class Claims {
 public:
  Claims(const Inventory& inventory, const AdaptedSource& source);

  /// Claims the offer of this name, and the stored tensors behind it.
  void claim(std::string_view name, const Offer& offer);
  /// Notes that the custom adapter of a rule has found an entry.
  void claim_custom(std::size_t rule) { flags_[first_rule_ + rule] = 1; }

  /// Collective.
  void share(Channel& channel) { channel.any(flags_); }

  /// For a name that an adapter makes, or that of a stored tensor.
  [[nodiscard]] bool has(std::string_view name) const;
  [[nodiscard]] bool has_stored(std::uint32_t tensor) const { return flags_[tensor] != 0; }
  [[nodiscard]] bool has_custom(std::size_t rule) const { return flags_[first_rule_ + rule] != 0; }

  /// The names of the tensors that are stored and not claimed, and of what is skipped.
  [[nodiscard]] std::set<std::string> ignored() const;

 private:
  const Inventory& inventory_;
  std::map<std::string_view, std::size_t> made_;
  std::size_t first_rule_;
  /// For each stored tensor, each name that is made, and each rule.
  std::vector<std::uint8_t> flags_;
};

}  // namespace meshckpt::internal
