#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <tuple>

#include "meshckpt/metadata.hpp"

namespace meshckpt::internal::cli {

/// How the elements of two tensors of one shape differ: by their bits if the dtypes are equal, else as numbers.
struct ElementDifference {
  std::int64_t differing = 0;
  /// Those of them where either side is NaN. They have no distance.
  std::int64_t with_nan = 0;
  /// The largest distance, and the first row-major position with it; -1 if no distance was measured.
  double largest = 0;
  std::int64_t largest_at = -1;

  /// Takes in the elements from position `first`. The tensors must be `comparable`.
  void add(const TensorInfo& a, std::span<const std::byte> a_bytes, const TensorInfo& b,
           std::span<const std::byte> b_bytes, std::int64_t first);
  /// Takes in the result for later positions.
  void merge(const ElementDifference& later);

  static auto fields(auto& s) { return std::tie(s.differing, s.with_nan, s.largest, s.largest_at); }
};

[[nodiscard]] bool same_dtype(const TensorInfo& a, const TensorInfo& b);
/// Whether the shapes are equal, and the dtypes are equal or both known.
[[nodiscard]] bool comparable(const TensorInfo& a, const TensorInfo& b);

}  // namespace meshckpt::internal::cli
