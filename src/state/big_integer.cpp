#include "state/big_integer.hpp"

#include <algorithm>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace meshckpt::internal {
namespace {

/// The most decimal digits that leave room for one more byte in 64 bits.
constexpr std::size_t digits_at_once = 16;
constexpr std::uint64_t ten_to_digits_at_once = 10'000'000'000'000'000;

void multiply_and_add(std::vector<std::uint8_t>& magnitude, std::uint64_t factor, std::uint64_t carry) {
  for (std::uint8_t& byte : magnitude) {
    carry += byte * factor;
    byte = static_cast<std::uint8_t>(carry);
    carry >>= 8;
  }
  for (; carry != 0; carry >>= 8) magnitude.push_back(static_cast<std::uint8_t>(carry));
}

/// Returns the remainder.
std::uint64_t divide_magnitude(std::vector<std::uint8_t>& magnitude, std::uint64_t divisor) {
  std::uint64_t remainder = 0;
  for (auto byte = magnitude.rbegin(); byte != magnitude.rend(); ++byte) {
    remainder = remainder << 8 | *byte;
    *byte = static_cast<std::uint8_t>(remainder / divisor);
    remainder %= divisor;
  }
  while (!magnitude.empty() && magnitude.back() == 0) magnitude.pop_back();
  return remainder;
}

std::optional<std::uint64_t> small_magnitude(const std::vector<std::uint8_t>& magnitude) {
  if (magnitude.size() > sizeof(std::uint64_t)) return std::nullopt;
  std::uint64_t number = 0;
  for (auto byte = magnitude.rbegin(); byte != magnitude.rend(); ++byte) number = number << 8 | *byte;
  return number;
}

}  // namespace

BigInteger BigInteger::of(bool negative, std::uint64_t magnitude) {
  BigInteger number;
  number.negative = negative && magnitude != 0;
  multiply_and_add(number.magnitude, 1, magnitude);
  return number;
}

BigInteger BigInteger::parse(std::string_view decimal) {
  std::string_view digits = decimal.substr(decimal.starts_with('-') ? 1 : 0);
  if (digits.empty() || digits.find_first_not_of("0123456789") != std::string_view::npos) {
    fail(ErrorCode::invalid_argument, R"("{}" is not a decimal integer)", printable(decimal.substr(0, 100)));
  }
  BigInteger number;
  for (; !digits.empty(); digits.remove_prefix(std::min(digits_at_once, digits.size()))) {
    std::uint64_t factor = 1;
    std::uint64_t part = 0;
    for (const char digit : digits.substr(0, digits_at_once)) {
      factor *= 10;
      part = part * 10 + (digit - '0');
    }
    multiply_and_add(number.magnitude, factor, part);
  }
  number.negative = decimal.starts_with('-') && !number.magnitude.empty();
  return number;
}

std::optional<std::int64_t> BigInteger::to_int64() const {
  const std::uint64_t limit = (std::uint64_t{1} << 63) - (negative ? 0 : 1);
  const std::optional<std::uint64_t> small = small_magnitude(magnitude);
  if (!small || *small > limit) return std::nullopt;
  return static_cast<std::int64_t>(negative ? 0 - *small : *small);
}

std::optional<std::uint64_t> BigInteger::to_uint64() const {
  return negative ? std::nullopt : small_magnitude(magnitude);
}

std::string BigInteger::to_decimal() const {
  std::string reversed;
  for (std::vector<std::uint8_t> rest = magnitude; !rest.empty();) {
    std::uint64_t part = divide_magnitude(rest, ten_to_digits_at_once);
    for (std::size_t i = 0; i < digits_at_once && (part != 0 || !rest.empty()); ++i, part /= 10) {
      reversed += static_cast<char>('0' + part % 10);
    }
  }
  if (reversed.empty()) return "0";
  if (negative) reversed += '-';
  return {reversed.rbegin(), reversed.rend()};
}

}  // namespace meshckpt::internal
