#pragma once

#include <cstddef>
#include <cstdint>

#include "meshckpt/dtype.hpp"

namespace meshckpt::internal {

/// Whether an element is two numbers, which are neighbours along the last dimension.
[[nodiscard]] bool is_packed(DType dtype);

/// False from a complex type to one that is not, which would drop half of each number, and for a packed type.
[[nodiscard]] bool can_cast(DType from, DType to);

/// Casts `count` dense elements, which need not be aligned. Floats round once, to nearest, ties to even; NaN stays NaN.
/// A value that an integer type cannot hold becomes the nearest that it can, and NaN becomes 0.
void cast_elements(const std::byte* from, DType from_dtype, std::byte* to, DType to_dtype, std::int64_t count);

}  // namespace meshckpt::internal
