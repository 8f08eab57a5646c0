#pragma once

#include <cstddef>
#include <cstdint>

namespace meshckpt::internal {

/// Copies `count` rows of `bytes` each, like memcpy, but writes past the CPU's caches where the CPU can. That spares
/// reading every line of the target first, which memcpy does for all but the largest sizes.
void copy_rows_uncached(const std::byte* from, std::int64_t from_stride, std::byte* to, std::int64_t to_stride,
                        std::int64_t count, std::int64_t bytes) noexcept;

}  // namespace meshckpt::internal
