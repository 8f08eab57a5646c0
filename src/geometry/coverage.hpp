#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <utility>

#include "meshckpt/box.hpp"

namespace meshckpt::internal {

/// The positions of two boxes that share elements, if any do. Fast for the tens of thousands of boxes of a large mesh.
[[nodiscard]] std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const Box> boxes);

/// Some elements of `shape` that none of `boxes` holds, if there are any. The boxes lie within it and do not overlap.
[[nodiscard]] std::optional<Box> find_hole(const Shape& shape, std::span<const Box> boxes);

}  // namespace meshckpt::internal
