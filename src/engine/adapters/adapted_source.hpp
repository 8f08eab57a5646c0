#pragma once

#include <algorithm>
#include <cstddef>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/channel.hpp"
#include "engine/adapters/rule.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

/// A source as it looks through the adapters of one restore. Its names are the same on all ranks.
struct AdaptedSource {
  struct AppliedRule {
    std::shared_ptr<const Rule> rule;
    /// The caller's own adapter, if there is one and it applies, and the offers that its keys name.
    Adapter own;
    Offers seen;
  };

  /// Only if there are rules.
  std::optional<Reader> reader = {};
  Offers offers = {};
  /// For each offer that is not simply the stored entry of its name, a position in `rules`.
  std::map<std::string, std::size_t, std::less<>> makers = {};
  std::vector<AppliedRule> rules = {};

  /// Whether some rule is an adapter that the caller wrote.
  [[nodiscard]] bool has_custom_rules() const {
    return std::ranges::any_of(rules, [](const AppliedRule& applied) { return applied.rule->own() != nullptr; });
  }
};

/// Collective. Throws on all ranks if a rule fails, two rules clash, or the ranks' rules differ.
[[nodiscard]] AdaptedSource adapt_source(Channel& channel, const std::shared_ptr<const Inventory>& inventory,
                                         const std::vector<Adapter>& adapters);

[[noreturn]] void fail_two_rules(const std::string& name, const std::string& first, const std::string& second);

}  // namespace meshckpt::internal
