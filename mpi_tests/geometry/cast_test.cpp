#include "geometry/cast.hpp"

#include <bit>
#include <cmath>
#include <limits>

#include "harness/harness.hpp"

namespace meshckpt::internal {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();

template <class To, class From>
To cast_one(From from, DType from_dtype = dtype_of<From>(), DType to_dtype = dtype_of<To>()) {
  To to{};
  cast_elements(reinterpret_cast<const std::byte*>(&from), from_dtype, reinterpret_cast<std::byte*>(&to), to_dtype, 1);
  return to;
}

double decoded(std::uint32_t bits, DType dtype) {
  return cast_one<double>(bits, dtype);
}

std::uint32_t encoded(double number, DType dtype) {
  return cast_one<std::uint32_t>(number, DType::float64, dtype);
}

TEST(Cast, RoundsFloat32ToBfloat16ToNearestEven) {
  const std::vector<std::pair<std::uint32_t, std::uint32_t>> cases = {
      {0x4048F5C3, 0x4049}, {0x40488000, 0x4048}, {0xC048C000, 0xC049}, {0x40498000, 0x404A},
      {0x007FC000, 0x0080}, {0x7F7FFFFF, 0x7F80}, {0x80000000, 0x8000}, {0xFF800000, 0xFF80}};
  for (const auto& [bits, expected] : cases) {
    EXPECT_EQ(cast_one<std::uint32_t>(bits, DType::float32, DType::bfloat16), expected) << std::hex << bits;
    EXPECT_EQ(encoded(std::bit_cast<float>(bits), DType::bfloat16), expected) << std::hex << bits;
  }
  for (const std::uint32_t nan : {0x7F800001U, 0x7FFFFFFFU, 0xFFFFFFFFU}) {
    EXPECT_TRUE(std::isnan(decoded(cast_one<std::uint32_t>(nan, DType::float32, DType::bfloat16), DType::bfloat16)));
  }
}

TEST(Cast, WidensEveryBfloat16WithItsBits) {
  for (std::uint32_t bits = 0; bits < 0x10000; ++bits) {
    ASSERT_EQ(cast_one<std::uint32_t>(bits, DType::bfloat16, DType::float32), bits << 16);
  }
}

struct SmallFloatFacts {
  DType dtype;
  std::uint32_t one_bits;
  std::uint32_t largest_bits;
  double largest;
  double least_positive;
};

const SmallFloatFacts small_floats[] = {
    {DType::float16, 0x3C00, 0x7BFF, 65504, 0x1p-24},       {DType::bfloat16, 0x3F80, 0x7F7F, 0x1.FEp127, 0x1p-133},
    {DType::float8_e4m3fn, 0x38, 0x7E, 448, 0x1p-9},        {DType::float8_e5m2, 0x3C, 0x7B, 57344, 0x1p-16},
    {DType::float8_e4m3fnuz, 0x40, 0x7F, 240, 0x1p-10},     {DType::float8_e5m2fnuz, 0x40, 0x7F, 57344, 0x1p-17},
    {DType::float8_e8m0fnu, 0x7F, 0xFE, 0x1p127, 0x1p-126}, {DType::float8_e4m3, 0x38, 0x77, 240, 0x1p-9},
    {DType::float8_e3m4, 0x30, 0x6F, 15.5, 0x1p-6},         {DType::float8_e4m3b11fnuz, 0x58, 0x7F, 30, 0x1p-13}};

TEST(Cast, RoundsEveryGapOfEverySmallFloatAtItsMiddle) {
  for (const auto& [dtype, one_bits, largest_bits, largest, least_positive] : small_floats) {
    SCOPED_TRACE(to_string(dtype));
    EXPECT_EQ(decoded(one_bits, dtype), 1.0);
    EXPECT_EQ(decoded(largest_bits, dtype), largest);
    EXPECT_EQ(decoded(1, dtype), least_positive);
    for (std::uint32_t bits = 0; bits < largest_bits; ++bits) {
      const double middle = (decoded(bits, dtype) + decoded(bits + 1, dtype)) / 2;
      ASSERT_EQ(encoded(decoded(bits, dtype), dtype), bits);
      ASSERT_EQ(encoded(std::nextafter(middle, 0), dtype), bits);
      ASSERT_EQ(encoded(middle, dtype), bits + bits % 2);
      ASSERT_EQ(encoded(std::nextafter(middle, infinity), dtype), bits + 1);
    }
    EXPECT_TRUE(std::isnan(decoded(encoded(std::nan(""), dtype), dtype)));
  }
}

TEST(Cast, OverflowsToInfinityOrElseNan) {
  EXPECT_EQ(decoded(encoded(-65520, DType::float16), DType::float16), -infinity);
  EXPECT_EQ(encoded(infinity, DType::float8_e5m2), 0x7CU);
  EXPECT_EQ(encoded(-464, DType::float8_e4m3fn), 0xFEU);
  EXPECT_EQ(encoded(465, DType::float8_e4m3fn), 0x7FU);
  EXPECT_EQ(encoded(1e9, DType::float8_e4m3fnuz), 0x80U);
  EXPECT_EQ(encoded(-1e-30, DType::float8_e5m2fnuz), 0U);
  EXPECT_EQ(encoded(-1e-30, DType::float8_e5m2), 0x80U);
  EXPECT_EQ(encoded(-1, DType::float8_e8m0fnu), 0xFFU);
}

TEST(Cast, GivesFourBitTypesTheNearestThatTheyHold) {
  EXPECT_EQ(encoded(-100, DType::int4), 0x8U);
  EXPECT_EQ(encoded(100, DType::int4), 0x7U);
  EXPECT_EQ(encoded(-1, DType::uint4), 0U);
  EXPECT_EQ(decoded(0xF, DType::int4), -1);
  EXPECT_EQ(decoded(0xF, DType::uint4), 15);
  EXPECT_EQ(encoded(-infinity, DType::float4_e2m1fn), 0xFU);
  EXPECT_EQ(encoded(2.5, DType::float4_e2m1fn), 0x4U);
  EXPECT_EQ(decoded(0x0, DType::float4_e2m1fn), 0);
  EXPECT_EQ(decoded(0x1, DType::float4_e2m1fn), 0.5);
  EXPECT_EQ(decoded(0xF, DType::float4_e2m1fn), -6);
}

TEST(Cast, LeavesPackedPairsAlone) {
  EXPECT_TRUE(can_cast(DType::float4_e2m1fn_x2, DType::float4_e2m1fn_x2));
  EXPECT_FALSE(can_cast(DType::float4_e2m1fn_x2, DType::float32));
  EXPECT_FALSE(can_cast(DType::uint8, DType::float4_e2m1fn_x2));
}

TEST(Cast, RoundsLargeIntegersOnlyOnce) {
  // Just above a tie of the target, by a bit that a double does not have.
  const std::int64_t top = std::int64_t{1} << 60;
  EXPECT_EQ(cast_one<float>(top + (top >> 24) + 1), 0x1.000002p60F);
  EXPECT_EQ(cast_one<std::uint16_t>(-(top + (top >> 8) + 1), DType::int64, DType::bfloat16), 0xDD81);
  EXPECT_EQ(cast_one<double>(top + 1), 0x1p60);
}

TEST(Cast, GivesAnIntegerTypeTheNearestThatItHolds) {
  using Limits = std::numeric_limits<std::int64_t>;
  EXPECT_EQ(cast_one<std::int8_t>(300), 127);
  EXPECT_EQ(cast_one<std::uint32_t>(std::int64_t{-5}), 0U);
  EXPECT_EQ(cast_one<std::int64_t>(~std::uint64_t{0}), Limits::max());
  EXPECT_EQ(cast_one<std::uint64_t>(Limits::max() - 1), std::uint64_t{Limits::max() - 1});
  EXPECT_EQ(cast_one<std::int64_t>(0x1p63), Limits::max());
  EXPECT_EQ(cast_one<std::int64_t>(-infinity), Limits::min());
  EXPECT_EQ(cast_one<int>(2.5F), 2);
  EXPECT_EQ(cast_one<int>(-2.75), -3);
  EXPECT_EQ(cast_one<int>(std::nanf("")), 0);
  EXPECT_TRUE(cast_one<bool>(std::int64_t{256}));
}

TEST(Cast, KeepsBothHalvesOfComplexNumbers) {
  EXPECT_EQ(cast_one<std::complex<double>>(std::complex<float>(1.5, -2)), std::complex<double>(1.5, -2));
  EXPECT_EQ(cast_one<std::complex<float>>(std::complex<double>(1.5, -2)), std::complex<float>(1.5, -2));
  EXPECT_FALSE(can_cast(DType::complex64, DType::float64));
}

TEST(Cast, CarriesOnesBetweenAllDtypesAtAnyAlignment) {
  const std::vector<double> ones(1000, 1.0);
  const auto ones_as = [&](DType dtype) {
    Bytes bytes(1 + ones.size() * size_of(dtype));
    cast_elements(std::as_bytes(std::span(ones)).data(), DType::float64, &bytes[1], dtype, std::ssize(ones));
    return bytes;
  };
  for (const DType from : test::all_dtypes()) {
    for (const DType to : test::all_dtypes()) {
      if (!can_cast(from, to)) continue;
      Bytes bytes(1 + ones.size() * size_of(to));
      cast_elements(&ones_as(from)[1], from, &bytes[1], to, std::ssize(ones));
      EXPECT_TRUE(test::same_bits(bytes, ones_as(to))) << to_string(from) << " to " << to_string(to);
    }
  }
}

}  // namespace
}  // namespace meshckpt::internal
