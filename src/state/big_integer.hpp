#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace meshckpt::internal {

/// An integer of any size. It is only stored and converted, never computed with.
struct BigInteger {
  /// False for zero.
  bool negative = false;
  /// Least significant first. The last is not 0, so zero has none.
  std::vector<std::uint8_t> magnitude;

  [[nodiscard]] static BigInteger of(bool negative, std::uint64_t magnitude);
  /// Throws `invalid_argument` unless `decimal` is digits after an optional "-".
  [[nodiscard]] static BigInteger parse(std::string_view decimal);

  [[nodiscard]] std::optional<std::int64_t> to_int64() const;
  [[nodiscard]] std::optional<std::uint64_t> to_uint64() const;
  [[nodiscard]] std::string to_decimal() const;

  friend bool operator==(const BigInteger&, const BigInteger&) = default;
};

}  // namespace meshckpt::internal
