#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <tuple>

#include "geometry/dims.hpp"
#include "meshckpt/box.hpp"

namespace meshckpt::internal {

/// Evenly spaced elements of a tensor: along each dimension, `count` indices from `start`, `step` (at least 1) apart.
/// A box is a region with steps of 1. Other steps let a rank ask for its rows of a mod-sharded table.
struct Region {
  Dims start;
  Dims count;
  Dims step;

  [[nodiscard]] static Region of(const Box& box);
  /// For a region with steps of 1.
  [[nodiscard]] Box box() const { return {start.to_shape(), count.to_shape()}; }
  [[nodiscard]] std::int64_t size() const noexcept;

  friend auto operator<=>(const Region&, const Region&) = default;  // NOLINT(modernize-use-nullptr)
  static auto fields(auto& s) { return std::tie(s.start, s.count, s.step); }
};

/// The elements of `region` inside `box`, with the same steps; nothing if there are none.
[[nodiscard]] std::optional<Region> intersect(const Region& region, const Box& box);

/// The row-major positions of the first and the last element of a non-empty region of a tensor of `shape`.
[[nodiscard]] std::int64_t first_flat_index(const Region& region, const Shape& shape) noexcept;
[[nodiscard]] std::int64_t last_flat_index(const Region& region, const Shape& shape) noexcept;

/// How many elements of `region` have a row-major position below `flat_index`, which is from 0 to the tensor's size.
/// It allocates nothing: the planner calls it for every block.
[[nodiscard]] std::int64_t count_before(const Region& region, const Shape& shape, std::int64_t flat_index) noexcept;

}  // namespace meshckpt::internal
