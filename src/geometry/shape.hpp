#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "geometry/dims.hpp"
#include "meshckpt/box.hpp"

namespace meshckpt::internal {

/// HDF5's limit.
inline constexpr std::size_t max_dimensions = 32;
/// Keeps sums of sizes and offsets far from overflow.
inline constexpr std::int64_t max_tensor_bytes = std::int64_t{1} << 56;

/// For a shape that has passed `check_shape`.
[[nodiscard]] std::int64_t element_count(DimsView shape) noexcept;

/// Throws `invalid_argument` for a negative extent, too many dimensions, or extents whose product (those of 0 left out)
/// is more than `max_tensor_bytes` of `element_bytes` each.
void check_shape(const Shape& shape, std::int64_t element_bytes);

/// Throws `invalid_argument` unless `box` lies within `shape`. Safe for any numbers.
void check_box(const Box& box, const Shape& shape);

/// Row-major strides, with `unit` for the last dimension.
[[nodiscard]] Dims dense_strides(DimsView shape, std::int64_t unit = 1);

/// Elements [begin, end) of a row-major `shape` as few boxes, in order. Each is contiguous, and none is empty.
[[nodiscard]] std::vector<Box> boxes_of_flat_range(const Shape& shape, std::int64_t begin, std::int64_t end);

/// "[50257,768]".
[[nodiscard]] std::string format_shape(const Dims& shape);

}  // namespace meshckpt::internal
