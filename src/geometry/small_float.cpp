#include "geometry/small_float.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

#include "base/errors.hpp"

namespace meshckpt::internal {
namespace {

constexpr int double_mantissa_bits = 52;
constexpr int double_bias = 1023;
constexpr std::uint64_t double_leading_one = std::uint64_t{1} << double_mantissa_bits;

double two_to_the(int exponent) {
  return std::bit_cast<double>(static_cast<std::uint64_t>(exponent + double_bias) << double_mantissa_bits);
}

std::uint64_t shift_to_nearest_even(std::uint64_t bits, int shift) {
  if (shift >= 64) return 0;
  return (bits + (std::uint64_t{1} << (shift - 1)) - 1 + (bits >> shift & 1)) >> shift;
}

}  // namespace

SmallFloat::SmallFloat(DType dtype) : SmallFloat(of(dtype)) {}

SmallFloat::SmallFloat(int exponent_bits, int mantissa_bits, int bias, Specials specials) noexcept
    : mantissa_bits_(mantissa_bits),
      bias_(bias),
      specials_(specials),
      sign_(1U << (exponent_bits + mantissa_bits)),
      largest_(sign_ - 2),
      nan_(sign_ - 1) {
  if (specials == Specials::ieee) {
    largest_ = sign_ - (1U << mantissa_bits) - 1;
    nan_ = sign_ - (1U << (mantissa_bits - 1));
  } else if (specials == Specials::unsigned_zero) {
    largest_ = sign_ - 1;
    nan_ = sign_;
  } else if (specials == Specials::none) {
    largest_ = sign_ - 1;
    nan_ = 0;
  }
}

SmallFloat SmallFloat::of(DType dtype) {
  switch (dtype) {
    case DType::float16:
      return {5, 10, 15, Specials::ieee};
    case DType::bfloat16:
      return {8, 7, 127, Specials::ieee};
    case DType::float8_e4m3fn:
      return {4, 3, 7, Specials::finite};
    case DType::float8_e5m2:
      return {5, 2, 15, Specials::ieee};
    case DType::float8_e4m3fnuz:
      return {4, 3, 8, Specials::unsigned_zero};
    case DType::float8_e5m2fnuz:
      return {5, 2, 16, Specials::unsigned_zero};
    case DType::float8_e8m0fnu:
      return {8, 0, 127, Specials::power_of_two};
    case DType::float8_e4m3:
      return {4, 3, 7, Specials::ieee};
    case DType::float8_e3m4:
      return {3, 4, 3, Specials::ieee};
    case DType::float8_e4m3b11fnuz:
      return {4, 3, 11, Specials::unsigned_zero};
    case DType::float4_e2m1fn:
      return {2, 1, 1, Specials::none};
    default:
      fail(ErrorCode::internal, "{} is not a small floating-point type", to_string(dtype));
  }
}

double SmallFloat::decode(std::uint32_t bits) const noexcept {
  const std::uint32_t magnitude = bits & (sign_ - 1);
  const double sign = (bits & sign_) != 0 ? -1.0 : 1.0;
  if (specials_ == Specials::ieee && magnitude == largest_ + 1) return sign * std::numeric_limits<double>::infinity();
  if (specials_ != Specials::none && (magnitude > largest_ || bits == nan_)) {
    return std::numeric_limits<double>::quiet_NaN();
  }

  const int exponent = static_cast<int>(magnitude >> mantissa_bits_);
  if (specials_ == Specials::power_of_two) return two_to_the(exponent - bias_);
  const std::uint32_t leading_one = 1U << mantissa_bits_;
  const std::uint32_t significand = (magnitude & (leading_one - 1)) | (exponent > 0 ? leading_one : 0);
  return sign * significand * two_to_the(std::max(exponent, 1) - bias_ - mantissa_bits_);
}

/// The bits of the nearest magnitude, as if exponents had no upper limit.
std::uint64_t SmallFloat::round_magnitude(double number) const noexcept {
  const auto bits = std::bit_cast<std::uint64_t>(std::abs(number));
  const int exponent = static_cast<int>(bits >> double_mantissa_bits) - double_bias + bias_;
  const std::uint64_t fraction = bits & (double_leading_one - 1);
  const int shift = double_mantissa_bits - mantissa_bits_;
  if (specials_ == Specials::power_of_two && exponent < 0) return 0;
  if (specials_ != Specials::power_of_two && exponent < 1) {
    return shift_to_nearest_even(double_leading_one | fraction, shift + 1 - exponent);
  }
  // A carry out of the mantissa raises the exponent, as it should.
  return shift_to_nearest_even(static_cast<std::uint64_t>(exponent) << double_mantissa_bits | fraction, shift);
}

std::uint32_t SmallFloat::encode(double number) const noexcept {
  if (std::isnan(number) || (specials_ == Specials::power_of_two && number < 0)) return nan_;
  std::uint64_t magnitude = round_magnitude(number);
  if (specials_ == Specials::none) magnitude = std::min<std::uint64_t>(magnitude, largest_);
  if (magnitude > largest_ && specials_ != Specials::ieee) return nan_;
  const bool signless = specials_ == Specials::power_of_two || (specials_ == Specials::unsigned_zero && magnitude == 0);
  const std::uint32_t sign = std::signbit(number) && !signless ? sign_ : 0;
  return sign | static_cast<std::uint32_t>(std::min<std::uint64_t>(magnitude, largest_ + 1));
}

}  // namespace meshckpt::internal
