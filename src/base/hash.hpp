#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

namespace meshckpt::internal {

/// XXH3-64 with seed 0: the checksum of the format.
[[nodiscard]] std::uint64_t checksum(std::span<const std::byte> bytes) noexcept;

[[nodiscard]] inline std::uint64_t checksum(std::string_view text) noexcept {
  return checksum(std::as_bytes(std::span(text)));
}

}  // namespace meshckpt::internal
