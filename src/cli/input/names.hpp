#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/pattern.hpp"

namespace meshckpt::internal::cli {

/// A `Pattern` as people type it: the text also stands for itself, and for all that lies under it. So "model" selects
/// "model/w" and "model.w" too, but not "models".
class NamePattern {
 public:
  explicit NamePattern(std::string_view text) : pattern_(text) {}

  [[nodiscard]] bool matches(std::string_view name) const { return pattern_.matches(name) || leads(name); }
  /// Nothing if `name` does not match.
  [[nodiscard]] std::optional<std::string> rename(std::string_view name, std::string_view replacement) const;
  /// Throws `not_found` unless one of `names` matches. `flag` is where the pattern was given.
  void require_match(std::span<const std::string> names, std::string_view flag) const;

 private:
  [[nodiscard]] bool leads(std::string_view name) const;

  Pattern pattern_;
};

/// Any of some patterns; every name if there are none.
class NameFilter {
 public:
  explicit NameFilter(std::span<const std::string> patterns) : patterns_(patterns.begin(), patterns.end()) {}

  [[nodiscard]] bool matches(std::string_view name) const;
  /// Throws for a pattern that selects nothing, which is most likely a slip.
  void require_matches(std::span<const std::string> names, std::string_view flag) const;

 private:
  std::vector<NamePattern> patterns_;
};

/// `names` after rules of the form FROM=TO, of which the first that matches counts. Throws for a rule that matches
/// none.
[[nodiscard]] std::vector<std::string> renamed(std::span<const std::string> names, std::span<const std::string> rules);

/// The order in which people count: "layer.2" before "layer.10".
[[nodiscard]] bool natural_less(std::string_view a, std::string_view b);

}  // namespace meshckpt::internal::cli
