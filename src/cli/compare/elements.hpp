#pragma once

#include <algorithm>
#include <array>
#include <complex>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>

#include "geometry/cast.hpp"
#include "meshckpt/dtype.hpp"

/// Stored elements as numbers to compute with.
namespace meshckpt::internal::cli {

[[nodiscard]] inline bool is_complex(DType dtype) {
  return dtype == DType::complex64 || dtype == DType::complex128;
}

/// Whether a double cannot hold all elements exactly, or not their sum. A long double can.
[[nodiscard]] inline bool needs_long_double(DType dtype) {
  return dtype == DType::int64 || dtype == DType::uint64 || dtype == DType::float64;
}

/// Turns elements into `Number`s (double, long double or std::complex<double>), a few at a time.
template <class Number>
class Widener {
 public:
  static constexpr std::int64_t batch = 1024;

  explicit Widener(DType dtype) : dtype_(dtype), width_(static_cast<std::int64_t>(size_of(dtype))) {}

  /// Up to `batch` of `elements`, from the one at `first`. They last until the next call.
  [[nodiscard]] std::span<const Number> widen(std::span<const std::byte> elements, std::int64_t first) {
    const std::byte* from = elements.data() + first * width_;
    const std::int64_t count = std::min(batch, std::ssize(elements) / width_ - first);
    if constexpr (!std::is_same_v<Number, long double>) {
      cast_into(numbers_, from, count);
    } else if (dtype_ == DType::int64) {
      widen_through<std::int64_t>(from, count);
    } else if (dtype_ == DType::uint64) {
      widen_through<std::uint64_t>(from, count);
    } else {
      widen_through<double>(from, count);
    }
    return std::span(numbers_).first(count);
  }

 private:
  template <class T>
  void cast_into(std::array<T, batch>& to, const std::byte* from, std::int64_t count) const {
    cast_elements(from, dtype_, std::as_writable_bytes(std::span(to)).data(), dtype_of<T>(), count);
  }

  template <class T>
  void widen_through(const std::byte* from, std::int64_t count) {
    std::array<T, batch> exact{};
    cast_into(exact, from, count);
    std::copy_n(exact.begin(), count, numbers_.begin());
  }

  DType dtype_;
  std::int64_t width_;
  std::array<Number, batch> numbers_{};
};

}  // namespace meshckpt::internal::cli
