#pragma once

#include <cstdint>
#include <tuple>

namespace meshckpt::internal {

/// A part of a file.
struct ByteRange {
  std::int64_t offset = 0;
  std::int64_t bytes = 0;

  [[nodiscard]] bool fits_in(std::int64_t size) const {
    return offset >= 0 && offset <= size && bytes >= 0 && bytes <= size - offset;
  }

  bool operator==(const ByteRange&) const = default;
  static auto fields(auto& s) { return std::tie(s.offset, s.bytes); }
};

}  // namespace meshckpt::internal
