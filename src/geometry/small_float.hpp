#pragma once

#include <cstdint>

#include "meshckpt/dtype.hpp"

namespace meshckpt::internal {

/// The bit layout of a floating-point type of 4, 8 or 16 bits.
class SmallFloat {
 public:
  /// For float16, bfloat16 and the fp8 and fp4 types.
  explicit SmallFloat(DType dtype);

  [[nodiscard]] double decode(std::uint32_t bits) const noexcept;
  /// Rounds to nearest, ties to even. What is too large becomes infinity, or NaN in a type that has no infinity.
  /// A type that has neither gives its largest number, and 0 for NaN.
  [[nodiscard]] std::uint32_t encode(double number) const noexcept;

 private:
  enum class Specials {
    ieee,           ///< The highest exponent holds infinity and the NaNs.
    finite,         ///< All ones is NaN.
    unsigned_zero,  ///< The bits of -0 are NaN.
    power_of_two,   ///< Only an exponent: no sign and no zero. All ones is NaN.
    none,           ///< All bits are numbers.
  };

  SmallFloat(int exponent_bits, int mantissa_bits, int bias, Specials specials) noexcept;
  [[nodiscard]] static SmallFloat of(DType dtype);
  [[nodiscard]] std::uint64_t round_magnitude(double number) const noexcept;

  int mantissa_bits_;
  int bias_;
  Specials specials_;
  std::uint32_t sign_;
  std::uint32_t largest_;
  std::uint32_t nan_;
};

}  // namespace meshckpt::internal
