#pragma once

#include <complex>
#include <cstddef>
#include <optional>
#include <string_view>
#include <type_traits>

namespace meshckpt {

/// The type of a tensor's elements. Later releases may add types at the end.
enum class DType {
  boolean,
  int8,
  int16,
  int32,
  int64,
  uint8,
  uint16,
  uint32,
  uint64,
  float16,
  bfloat16,
  float32,
  float64,
  float8_e4m3fn,
  float8_e5m2,
  float8_e4m3fnuz,
  float8_e5m2fnuz,
  float8_e8m0fnu,
  complex64,
  complex128,
  float8_e4m3,
  float8_e3m4,
  float8_e4m3b11fnuz,
  int4,              ///< One number in the low four bits of a byte, as in NumPy and JAX.
  uint4,             ///< See `int4`.
  float4_e2m1fn,     ///< See `int4`.
  float4_e2m1fn_x2,  ///< Two numbers in a byte, as in PyTorch. A shape counts the bytes, and nothing casts them.
};

/// Bytes per element.
[[nodiscard]] std::size_t size_of(DType dtype);
/// The name that NumPy and PyTorch use: "bool", "bfloat16", "float8_e4m3fn".
[[nodiscard]] std::string_view to_string(DType dtype);
[[nodiscard]] std::optional<DType> parse_dtype(std::string_view name);
/// True if an element is one real floating-point number, from fp4 to float64.
[[nodiscard]] bool is_floating(DType dtype);

/// The dtype of a C++ element type. Types that C++20 lacks, such as bfloat16, are named with a `DType` instead.
template <class T>
[[nodiscard]] constexpr DType dtype_of() {
  using U = std::remove_cv_t<T>;
  if constexpr (std::is_same_v<U, bool>) {
    return DType::boolean;
  } else if constexpr (std::is_same_v<U, float>) {
    return DType::float32;
  } else if constexpr (std::is_same_v<U, double>) {
    return DType::float64;
  } else if constexpr (std::is_same_v<U, std::complex<float>>) {
    return DType::complex64;
  } else if constexpr (std::is_same_v<U, std::complex<double>>) {
    return DType::complex128;
  } else {
    static_assert((std::is_integral_v<U> || std::is_same_v<U, std::byte>)&&sizeof(U) <= 8,
                  "this element type has no dtype: use the overload that takes a DType");
    constexpr bool is_signed = std::is_signed_v<U> && !std::is_same_v<U, char>;  // char's sign differs by platform
    switch (sizeof(U)) {
      case 1:
        return is_signed ? DType::int8 : DType::uint8;
      case 2:
        return is_signed ? DType::int16 : DType::uint16;
      case 4:
        return is_signed ? DType::int32 : DType::uint32;
      default:
        return is_signed ? DType::int64 : DType::uint64;
    }
  }
}

}  // namespace meshckpt
