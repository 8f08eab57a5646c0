#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "meshckpt/dtype.hpp"

namespace meshckpt::internal::cli {

/// Of a tensor's elements; of their magnitudes, if they are complex.
struct Stats {
  /// The least, the greatest and the sum are of the finite elements.
  std::int64_t finite = 0;
  long double min = std::numeric_limits<long double>::infinity();
  long double max = -std::numeric_limits<long double>::infinity();
  long double sum = 0;
  std::int64_t nans = 0;
  std::int64_t infinities = 0;

  void add(DType dtype, std::span<const std::byte> elements);
  [[nodiscard]] double mean() const { return static_cast<double>(sum / static_cast<long double>(finite)); }
};

}  // namespace meshckpt::internal::cli
