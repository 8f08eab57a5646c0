#pragma once

#include <cstdint>
#include <cstdlib>
#include <span>

namespace meshckpt::internal {

/// True if each dimension steps past all that the finer ones span, as in any slice or transpose. `width` is that of an
/// element, in the unit of the strides. Inline, since the C API cannot link to what the library does not export.
inline bool has_distinct_addresses(std::span<const std::int64_t> shape, std::span<const std::int64_t> strides,
                                   std::int64_t width) {
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (shape[d] == 1) continue;
    std::int64_t finer_span = width;
    for (std::size_t other = 0; other < shape.size(); ++other) {
      const std::int64_t stride = std::abs(strides[other]);
      if (other != d && stride <= std::abs(strides[d])) finer_span += stride * (shape[other] - 1);
    }
    if (std::abs(strides[d]) < finer_span) return false;
  }
  return true;
}

}  // namespace meshckpt::internal
