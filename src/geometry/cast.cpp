#include "geometry/cast.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <complex>
#include <cstring>
#include <limits>
#include <utility>

#include "base/errors.hpp"
#include "geometry/small_float.hpp"

namespace meshckpt::internal {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are stored as they lie in memory");

/// Goes through memcpy, since neither side need be aligned.
template <class From, class To, class Convert>
void convert_each(const std::byte* __restrict from, std::byte* __restrict to, std::int64_t count, Convert convert) {
  for (std::int64_t i = 0; i < count; ++i) {
    From input;
    std::memcpy(&input, from + i * sizeof(From), sizeof(From));
    const auto output = static_cast<To>(convert(input));
    std::memcpy(to + i * sizeof(To), &output, sizeof(To));
  }
}

constexpr auto unchanged = [](auto number) { return number; };

/// Free of branches, so that the loop around it is vectorised.
constexpr auto float32_bits_to_bfloat16 = [](std::uint32_t bits) {
  const bool is_nan = static_cast<std::int32_t>(bits & 0x7FFFFFFF) > 0x7F800000;
  const std::uint32_t rounded = bits + 0x7FFF + (bits >> 16 & 1);
  return (is_nan ? bits | 0x00400000 : rounded) >> 16;
};

constexpr auto bfloat16_bits_to_float32 = [](std::uint16_t bits) { return std::uint32_t{bits} << 16; };

/// Calls `use` with a zero of the C++ type of an integer dtype. False for any other dtype.
template <class Use>
bool with_integer_type(DType dtype, Use use) {
  const auto attempt = [&](auto... zeros) {
    return ((dtype == dtype_of<decltype(zeros)>() && (use(zeros), true)) || ...);
  };
  return attempt(std::int8_t{}, std::int16_t{}, std::int32_t{}, std::int64_t{}, std::uint8_t{}, std::uint16_t{},
                 std::uint32_t{}, std::uint64_t{});
}

template <class To, class From>
To nearest_integer(From number) {
  constexpr To lowest = std::numeric_limits<To>::min();
  constexpr To highest = std::numeric_limits<To>::max();
  if constexpr (std::is_integral_v<From>) {
    if (std::in_range<To>(number)) return static_cast<To>(number);
    return number > 0 ? highest : lowest;
  } else {
    if (std::isnan(number)) return 0;
    const double whole = std::nearbyint(number);
    if (whole <= static_cast<double>(lowest)) return lowest;
    return whole >= static_cast<double>(highest) ? highest : static_cast<To>(whole);
  }
}

/// Keeps a trace of the bits that a double drops, so that a later rounding to fewer bits is the only one.
template <class Integer>
double to_double_rounded_to_odd(Integer number) {
  const bool negative = std::cmp_less(number, 0);
  const std::uint64_t magnitude = negative ? 0 - static_cast<std::uint64_t>(number) : number;
  const int dropped = std::max(64 - std::countl_zero(magnitude) - std::numeric_limits<double>::digits, 0);
  const std::uint64_t kept = magnitude >> dropped << dropped;
  const auto result = static_cast<double>(kept == magnitude ? kept : kept | std::uint64_t{1} << dropped);
  return negative ? -result : result;
}

constexpr int low_four_bits = 0xF;

int decode_four_bits(std::uint8_t bits, bool is_signed) {
  const int number = bits & low_four_bits;
  return is_signed && number > 7 ? number - 16 : number;
}

int encode_four_bits(double number, bool is_signed) {
  return std::clamp(nearest_integer<int>(number), is_signed ? -8 : 0, is_signed ? 7 : 15) & low_four_bits;
}

/// Exact, except for integers of more than 53 bits.
void widen_to_doubles(const std::byte* from, DType dtype, std::byte* to, std::int64_t count, bool rounds_again) {
  const bool done = with_integer_type(dtype, [&]<class Integer>(Integer /*zero*/) {
    if constexpr (sizeof(Integer) == 8) {
      if (rounds_again) return convert_each<Integer, double>(from, to, count, to_double_rounded_to_odd<Integer>);
    }
    convert_each<Integer, double>(from, to, count, unchanged);
  });
  if (done) return;
  if (dtype == DType::boolean)
    return convert_each<std::uint8_t, double>(from, to, count, [](auto b) { return b != 0; });
  if (dtype == DType::int4 || dtype == DType::uint4) {
    return convert_each<std::uint8_t, double>(from, to, count,
                                              [dtype](auto b) { return decode_four_bits(b, dtype == DType::int4); });
  }
  if (dtype == DType::float32) return convert_each<float, double>(from, to, count, unchanged);
  if (dtype == DType::float64) return convert_each<double, double>(from, to, count, unchanged);

  const auto decode = [format = SmallFloat(dtype)](std::uint32_t bits) { return format.decode(bits); };
  if (size_of(dtype) == 1) return convert_each<std::uint8_t, double>(from, to, count, decode);
  convert_each<std::uint16_t, double>(from, to, count, decode);
}

template <class From>
bool cast_to_integers(const std::byte* from, std::byte* to, DType dtype, std::int64_t count) {
  return with_integer_type(dtype, [&]<class Integer>(Integer /*zero*/) {
    convert_each<From, Integer>(from, to, count, nearest_integer<Integer, From>);
  });
}

void narrow_from_doubles(const std::byte* from, std::byte* to, DType dtype, std::int64_t count) {
  if (cast_to_integers<double>(from, to, dtype, count)) return;
  if (dtype == DType::boolean)
    return convert_each<double, std::uint8_t>(from, to, count, [](auto x) { return x != 0; });
  if (dtype == DType::int4 || dtype == DType::uint4) {
    return convert_each<double, std::uint8_t>(from, to, count,
                                              [dtype](auto x) { return encode_four_bits(x, dtype == DType::int4); });
  }
  if (dtype == DType::float32) return convert_each<double, float>(from, to, count, unchanged);
  if (dtype == DType::float64) return convert_each<double, double>(from, to, count, unchanged);
  if (dtype == DType::complex128) return convert_each<double, std::complex<double>>(from, to, count, unchanged);
  if (dtype == DType::complex64) {
    return convert_each<double, std::complex<float>>(from, to, count, [](double x) { return static_cast<float>(x); });
  }

  const auto encode = [format = SmallFloat(dtype)](double number) { return format.encode(number); };
  if (size_of(dtype) == 1) return convert_each<double, std::uint8_t>(from, to, count, encode);
  convert_each<double, std::uint16_t>(from, to, count, encode);
}

/// The pairs that are common, and those that doubles cannot carry. False for the rest.
bool cast_directly(const std::byte* from, DType from_dtype, std::byte* to, DType to_dtype, std::int64_t count) {
  if (from_dtype == to_dtype) {
    std::memcpy(to, from, count * size_of(to_dtype));
  } else if (from_dtype == DType::float32 && to_dtype == DType::bfloat16) {
    convert_each<std::uint32_t, std::uint16_t>(from, to, count, float32_bits_to_bfloat16);
  } else if (from_dtype == DType::bfloat16 && to_dtype == DType::float32) {
    convert_each<std::uint16_t, std::uint32_t>(from, to, count, bfloat16_bits_to_float32);
  } else if (from_dtype == DType::complex64) {
    convert_each<float, double>(from, to, 2 * count, unchanged);
  } else if (from_dtype == DType::complex128) {
    convert_each<double, float>(from, to, 2 * count, unchanged);
  } else {
    return (from_dtype == DType::int64 && cast_to_integers<std::int64_t>(from, to, to_dtype, count)) ||
           (from_dtype == DType::uint64 && cast_to_integers<std::uint64_t>(from, to, to_dtype, count));
  }
  return true;
}

bool is_complex_dtype(DType dtype) {
  return dtype == DType::complex64 || dtype == DType::complex128;
}

}  // namespace

bool is_packed(DType dtype) {
  return dtype == DType::float4_e2m1fn_x2;
}

bool can_cast(DType from, DType to) {
  if (is_packed(from) || is_packed(to)) return from == to;
  return !is_complex_dtype(from) || is_complex_dtype(to);
}

void cast_elements(const std::byte* from, DType from_dtype, std::byte* to, DType to_dtype, std::int64_t count) {
  if (!can_cast(from_dtype, to_dtype)) {
    fail(ErrorCode::invalid_argument, "{} cannot be cast to {}", to_string(from_dtype), to_string(to_dtype));
  }
  if (count == 0 || cast_directly(from, from_dtype, to, to_dtype, count)) return;

  constexpr std::int64_t batch = 512;
  std::array<std::byte, batch * sizeof(double)> doubles;
  const bool rounds_again = to_dtype != DType::float64 && to_dtype != DType::complex128;
  for (std::int64_t done = 0; done < count; done += batch) {
    const std::int64_t now = std::min(batch, count - done);
    widen_to_doubles(from + done * size_of(from_dtype), from_dtype, doubles.data(), now, rounds_again);
    narrow_from_doubles(doubles.data(), to + done * size_of(to_dtype), to_dtype, now);
  }
}

}  // namespace meshckpt::internal
