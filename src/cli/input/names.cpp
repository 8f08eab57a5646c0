#include "cli/input/names.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace meshckpt::internal::cli {
namespace {

bool is_separator(char c) {
  return c == '/' || c == '.';
}

std::pair<NamePattern, std::string> parse_rule(std::string_view rule) {
  for (std::size_t at = 0; at < rule.size(); at += rule[at] == '\\' ? 2 : 1) {
    if (rule[at] == '=') return {NamePattern(rule.substr(0, at)), std::string(rule.substr(at + 1))};
  }
  fail(ErrorCode::invalid_argument, "--rename takes FROM=TO, not \"{}\"", rule);
}

/// Takes a run of digits, or else one byte, from the front of `text`.
std::string_view take_word(std::string_view& text) {
  const std::string_view word = text.substr(0, std::max<std::size_t>(text.find_first_not_of("0123456789"), 1));
  text.remove_prefix(word.size());
  return word;
}

}  // namespace

bool NamePattern::leads(std::string_view name) const {
  const std::string& text = pattern_.text();
  if (!name.starts_with(text)) return false;
  return text.empty() || name.size() == text.size() || is_separator(text.back()) || is_separator(name[text.size()]);
}

std::optional<std::string> NamePattern::rename(std::string_view name, std::string_view replacement) const {
  if (auto whole = pattern_.rename(name, replacement)) return whole;
  if (!leads(name)) return std::nullopt;
  return std::string(replacement).append(name.substr(pattern_.text().size()));
}

void NamePattern::require_match(std::span<const std::string> names, std::string_view flag) const {
  if (std::ranges::any_of(names, [&](const std::string& name) { return matches(name); })) return;
  std::string hint;
  if (const auto closest = closest_name(pattern_.text(), names)) {
    hint = fmt::format(" (closest: {})", *closest);
  } else if (!names.empty()) {
    hint = fmt::format(" (a pattern matches from the start of a name, such as {}; * stands for any text)", names[0]);
  }
  fail(ErrorCode::not_found, "{} \"{}\" matches no name{}", flag, pattern_.text(), hint);
}

bool NameFilter::matches(std::string_view name) const {
  return patterns_.empty() || std::ranges::any_of(patterns_, [&](const NamePattern& p) { return p.matches(name); });
}

void NameFilter::require_matches(std::span<const std::string> names, std::string_view flag) const {
  for (const NamePattern& pattern : patterns_) pattern.require_match(names, flag);
}

std::vector<std::string> renamed(std::span<const std::string> names, std::span<const std::string> rules) {
  std::vector<std::string> result(names.begin(), names.end());
  std::vector<bool> done(names.size());
  for (const std::string& rule : rules) {
    const auto [from, to] = parse_rule(rule);
    from.require_match(names, "--rename");
    for (std::size_t at = 0; at < names.size(); ++at) {
      if (auto name = done[at] ? std::nullopt : from.rename(names[at], to)) {
        result[at] = *std::move(name);
        done[at] = true;
      }
    }
  }
  return result;
}

bool natural_less(std::string_view a, std::string_view b) {
  while (!a.empty() && !b.empty()) {
    const std::string_view x = take_word(a);
    const std::string_view y = take_word(b);
    if (x == y) continue;
    const bool both_numbers = x[0] >= '0' && x[0] <= '9' && y[0] >= '0' && y[0] <= '9';
    return both_numbers && x.size() != y.size() ? x.size() < y.size() : x < y;
  }
  return a.size() < b.size();
}

}  // namespace meshckpt::internal::cli
