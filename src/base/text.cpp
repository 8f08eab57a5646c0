#include "base/text.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

namespace meshckpt::internal {
namespace {

struct Character {
  char32_t code = 0;
  /// 0 if the text does not start with valid UTF-8.
  std::size_t bytes = 0;
};

Character first_character(std::string_view text) noexcept {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return {lead, 1};
  if (lead < 0xC0 || lead >= 0xF8) return {};
  const std::size_t bytes = 2 + (lead >= 0xE0 ? 1 : 0) + (lead >= 0xF0 ? 1 : 0);
  if (text.size() < bytes) return {};

  char32_t code = lead & (0x7FU >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xC0) != 0x80) return {};
    code = code << 6 | (next & 0x3F);
  }
  constexpr std::array<char32_t, 5> least_of_length = {0, 0, 0x80, 0x800, 0x10000};
  const bool surrogate = code >= 0xD800 && code <= 0xDFFF;
  if (code < least_of_length[bytes] || code > 0x10FFFF || surrogate) return {};
  return {code, bytes};
}

/// Includes the marks that reverse the direction of what follows.
bool is_control_character(char32_t code) {
  return code < 0x20 || (code >= 0x7F && code < 0xA0) || (code >= 0x2028 && code <= 0x202E) ||
         (code >= 0x2066 && code <= 0x2069);
}

void drop_common_ends(std::string_view& a, std::string_view& b) {
  const auto front = std::mismatch(a.begin(), a.end(), b.begin(), b.end()).first - a.begin();
  a.remove_prefix(front);
  b.remove_prefix(front);
  const auto back = std::mismatch(a.rbegin(), a.rend(), b.rbegin(), b.rend()).first - a.rbegin();
  a.remove_suffix(back);
  b.remove_suffix(back);
}

/// The edit distance, or some number above `limit`.
std::size_t edit_distance(std::string_view a, std::string_view b, std::size_t limit, std::vector<std::size_t>& row) {
  constexpr std::size_t longest_compared = 256;  // the cost is quadratic
  drop_common_ends(a, b);
  if (a.size() < b.size()) std::swap(a, b);
  if (a.size() - b.size() > limit || a.size() > longest_compared) return limit + 1;

  row.resize(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    std::size_t least = row[0];
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = row[j];
      row[j] = std::min({replaced, row[j] + 1, row[j - 1] + 1});
      least = std::min(least, row[j]);
    }
    if (least > limit) return least;
  }
  return row.back();
}

/// Whether `longer` is `name` under a wrapper's prefix, as "module.weight" is for "weight".
bool is_prefixed_name(std::string_view longer, std::string_view name) {
  if (name.empty() || longer.size() <= name.size() || !longer.ends_with(name)) return false;
  const char separator = longer[longer.size() - name.size() - 1];
  return separator == '/' || separator == '.';
}

}  // namespace

bool is_utf8(std::string_view text) noexcept {
  while (!text.empty()) {
    const std::size_t bytes = first_character(text).bytes;
    if (bytes == 0) return false;
    text.remove_prefix(bytes);
  }
  return true;
}

std::string printable(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const Character character = first_character(text);
    const std::string_view bytes = text.substr(0, std::max<std::size_t>(character.bytes, 1));
    if (character.bytes == 0 || is_control_character(character.code)) {
      for (const char byte : bytes) result += fmt::format("\\x{:02x}", static_cast<unsigned char>(byte));
    } else {
      result += bytes;
    }
    text.remove_prefix(bytes.size());
  }
  return result;
}

std::string format_bytes(std::int64_t bytes) {
  if (bytes > -1024 && bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array units = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  constexpr double rounds_to_next_unit = 1023.95;
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= rounds_to_next_unit || amount <= -rounds_to_next_unit; ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, units[unit]);
}

std::optional<std::string> closest_name(std::string_view name, std::span<const std::string> candidates) {
  const std::string* best = nullptr;
  std::size_t limit = std::max<std::size_t>(name.size() / 3, 1);
  std::vector<std::size_t> row;
  for (const std::string& candidate : candidates) {
    if (candidate == name) return candidate;
    const bool prefixed = is_prefixed_name(candidate, name) || is_prefixed_name(name, candidate);
    const std::size_t distance = prefixed ? 1 : edit_distance(name, candidate, limit, row);
    if (distance > limit) continue;
    best = &candidate;
    limit = distance - 1;
  }
  return best != nullptr ? std::optional(*best) : std::nullopt;
}

}  // namespace meshckpt::internal
