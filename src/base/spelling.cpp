#include "base/spelling.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <cmath>
#include <optional>
#include <utility>

#include "base/errors.hpp"
#include "base/numbers.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::string_view blanks = " \t\r\n";

std::string plain_word(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(blanks), text.size()));
  std::string word(text.substr(0, text.find_last_not_of(blanks) + 1));
  for (char& letter : word) letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  return word;
}

using Units = std::initializer_list<std::pair<std::string_view, std::int64_t>>;

/// A number from 0 to `most`, with one of these units after it.
std::optional<double> read_quantity(std::string_view text, Units units, double most) {
  const std::string word = plain_word(text);
  double number = 0;
  const auto [rest, error] = std::from_chars(word.data(), word.data() + word.size(), number);
  const auto* unit = std::ranges::find(units, plain_word(rest), &Units::value_type::first);
  if (error != std::errc() || unit == units.end()) return std::nullopt;
  number *= static_cast<double>(unit->second);
  return number >= 0 && number <= most ? std::optional(number) : std::nullopt;
}

}  // namespace

std::int64_t read_size(std::string_view text) {
  // clang-format off
  const auto bytes = read_quantity(text, {{"", 1}, {"b", 1}, {"k", kib}, {"kb", kib}, {"kib", kib},
                                          {"m", mib}, {"mb", mib}, {"mib", mib}, {"g", gib}, {"gb", gib}, {"gib", gib}}, 1e15);
  // clang-format on
  if (!bytes || *bytes != std::floor(*bytes))
    fail(ErrorCode::invalid_argument, "it takes a size, such as 4096 or 4MiB");
  return static_cast<std::int64_t>(*bytes);
}

std::string spell_size(std::int64_t bytes) {
  if (bytes % mib == 0) return fmt::format("{}MiB", bytes / mib);
  return bytes % kib == 0 ? fmt::format("{}KiB", bytes / kib) : std::to_string(bytes);
}

double read_seconds(std::string_view text) {
  const auto seconds = read_quantity(text, {{"", 1}, {"s", 1}, {"m", 60}, {"min", 60}, {"h", 3600}}, 1e9);
  if (seconds.value_or(0) == 0)
    fail(ErrorCode::invalid_argument, "it takes a time above zero, such as 90s, 30min or 2h");
  return *seconds;
}

int read_count(std::string_view text) {
  const auto count = read_quantity(text, {{"", 1}}, 1e9);
  if (!count || *count != std::floor(*count)) fail(ErrorCode::invalid_argument, "it takes a whole number");
  return static_cast<int>(*count);
}

bool read_switch(std::string_view text) {
  return read_choice(text, {"1", "0", "true", "false", "on", "off", "yes", "no"}) % 2 == 0;
}

int read_choice(std::string_view text, std::initializer_list<std::string_view> words) {
  const auto* found = std::ranges::find(words, plain_word(text));
  if (found == words.end()) fail(ErrorCode::invalid_argument, "it takes one of {}", fmt::join(words, ", "));
  return static_cast<int>(found - words.begin());
}

std::map<std::string, std::string> read_pairs(std::string_view text) {
  std::map<std::string, std::string> pairs;
  while (!text.empty()) {
    const std::string_view pair = text.substr(0, text.find_first_of(",; \t\r\n"));
    text.remove_prefix(std::min(pair.size() + 1, text.size()));
    if (pair.empty()) continue;
    if (std::ranges::count(pair, '=') != 1) fail(ErrorCode::invalid_argument, "it takes pairs, such as a=1,b=2");
    pairs[std::string(pair.substr(0, pair.find('=')))] = pair.substr(pair.find('=') + 1);
  }
  return pairs;
}

std::string spell_pairs(const std::map<std::string, std::string>& pairs) {
  std::string text;
  for (const auto& [key, value] : pairs) text += fmt::format("{}{}={}", text.empty() ? "" : ",", key, value);
  return text;
}

}  // namespace meshckpt::internal
