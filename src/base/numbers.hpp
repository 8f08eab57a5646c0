#pragma once

#include <cstdint>
#include <utility>

#include "base/errors.hpp"

namespace meshckpt::internal {

inline constexpr std::int64_t kib = std::int64_t{1} << 10;
inline constexpr std::int64_t mib = std::int64_t{1} << 20;
inline constexpr std::int64_t gib = std::int64_t{1} << 30;

/// A cast that throws if it would change the value.
template <class To, class From>
[[nodiscard]] To narrow(From value) {
  if (!std::in_range<To>(value)) fail(ErrorCode::unsupported, "{} is beyond what meshckpt can count here", value);
  return static_cast<To>(value);
}

/// For `a >= 0` and `b > 0`.
[[nodiscard]] constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) {
  return a / b + (a % b != 0 ? 1 : 0);
}
[[nodiscard]] constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) {
  return ceil_div(a, b) * b;
}

}  // namespace meshckpt::internal
