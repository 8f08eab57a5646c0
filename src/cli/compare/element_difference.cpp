#include "cli/compare/element_difference.hpp"

#include <cmath>
#include <cstring>

#include "cli/compare/elements.hpp"

namespace meshckpt::internal::cli {
namespace {

bool holds_numbers(const TensorInfo& info) {
  return info.dtype && !is_packed(*info.dtype);
}

/// Dense elements of a known dtype.
struct Operand {
  DType dtype;
  std::span<const std::byte> bytes;
};

template <class Real>
bool has_nan(Real number) {
  return std::isnan(number);
}

bool has_nan(std::complex<double> number) {
  return std::isnan(number.real()) || std::isnan(number.imag());
}

bool bits_differ(std::span<const std::byte> a, std::span<const std::byte> b, std::int64_t position, std::size_t width) {
  return std::memcmp(a.data() + position * width, b.data() + position * width, width) != 0;
}

template <class Number>
void compare_numbers(ElementDifference& total, const Operand& a, const Operand& b, std::int64_t first) {
  Widener<Number> a_numbers(a.dtype);
  Widener<Number> b_numbers(b.dtype);
  const std::size_t width = size_of(a.dtype);
  const auto count = static_cast<std::int64_t>(a.bytes.size() / width);
  for (std::int64_t start = 0; start < count; start += Widener<Number>::batch) {
    const std::span<const Number> x = a_numbers.widen(a.bytes, start);
    const std::span<const Number> y = b_numbers.widen(b.bytes, start);
    for (std::int64_t at = 0; at < std::ssize(x); ++at) {
      // Equal numbers can differ in their bits, as -0 does from 0, and so can two NaNs.
      const bool alike = x[at] == y[at] || (has_nan(x[at]) && has_nan(y[at]));
      if (alike && (a.dtype != b.dtype || !bits_differ(a.bytes, b.bytes, start + at, width))) continue;
      ++total.differing;
      if (has_nan(x[at]) || has_nan(y[at])) {
        ++total.with_nan;
        continue;
      }
      const auto distance = static_cast<double>(std::abs(x[at] - y[at]));
      if (distance > total.largest || (total.largest_at < 0 && distance == 0)) {
        total.largest = distance;
        total.largest_at = first + start + at;
      }
    }
  }
}

}  // namespace

bool same_dtype(const TensorInfo& a, const TensorInfo& b) {
  return a.dtype_name == b.dtype_name && a.element_bytes == b.element_bytes;
}

bool comparable(const TensorInfo& a, const TensorInfo& b) {
  return a.shape == b.shape && (same_dtype(a, b) || (holds_numbers(a) && holds_numbers(b)));
}

void ElementDifference::add(const TensorInfo& a, std::span<const std::byte> a_bytes, const TensorInfo& b,
                            std::span<const std::byte> b_bytes, std::int64_t first) {
  if (same_dtype(a, b) && !bits_differ(a_bytes, b_bytes, 0, a_bytes.size())) return;
  if (!a.dtype || !b.dtype || is_packed(*a.dtype)) {
    for (std::int64_t at = 0; at < std::ssize(a_bytes) / a.element_bytes; ++at) {
      differing += bits_differ(a_bytes, b_bytes, at, a.element_bytes) ? 1 : 0;
    }
    return;
  }
  const Operand x{*a.dtype, a_bytes};
  const Operand y{*b.dtype, b_bytes};
  if (is_complex(x.dtype) || is_complex(y.dtype)) {
    compare_numbers<std::complex<double>>(*this, x, y, first);
  } else if (needs_long_double(x.dtype) || needs_long_double(y.dtype)) {
    compare_numbers<long double>(*this, x, y, first);
  } else {
    compare_numbers<double>(*this, x, y, first);
  }
}

void ElementDifference::merge(const ElementDifference& later) {
  differing += later.differing;
  with_nan += later.with_nan;
  if (largest_at < 0 || later.largest > largest) {
    largest = later.largest;
    largest_at = later.largest_at;
  }
}

}  // namespace meshckpt::internal::cli
