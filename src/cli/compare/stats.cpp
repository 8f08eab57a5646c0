#include "cli/compare/stats.hpp"

#include <cmath>

#include "cli/compare/elements.hpp"

namespace meshckpt::internal::cli {
namespace {

template <class Real>
Real as_real(Real number) {
  return number;
}

long double as_real(std::complex<double> number) {
  return std::abs(std::complex<long double>(number));
}

template <class Number>
void add_batch(Stats& stats, std::span<const Number> numbers) {
  using Real = decltype(as_real(Number{}));
  Real min = std::numeric_limits<Real>::infinity();
  Real max = -min;
  Real sum = 0;
  std::int64_t finite = std::ssize(numbers);
  for (const Number& number : numbers) {
    const Real real = as_real(number);
    if (std::isfinite(real)) {
      min = std::min(min, real);
      max = std::max(max, real);
      sum += real;
    } else {
      --finite;
      ++(std::isnan(real) ? stats.nans : stats.infinities);
    }
  }
  stats.finite += finite;
  stats.min = std::min<long double>(stats.min, min);
  stats.max = std::max<long double>(stats.max, max);
  stats.sum += sum;
}

template <class Number>
void add_all(Stats& stats, DType dtype, std::span<const std::byte> elements) {
  Widener<Number> widener(dtype);
  const auto count = static_cast<std::int64_t>(elements.size() / size_of(dtype));
  for (std::int64_t first = 0; first < count; first += Widener<Number>::batch) {
    add_batch(stats, widener.widen(elements, first));
  }
}

}  // namespace

void Stats::add(DType dtype, std::span<const std::byte> elements) {
  if (is_complex(dtype)) {
    add_all<std::complex<double>>(*this, dtype, elements);
  } else if (needs_long_double(dtype)) {
    add_all<long double>(*this, dtype, elements);
  } else {
    add_all<double>(*this, dtype, elements);
  }
}

}  // namespace meshckpt::internal::cli
