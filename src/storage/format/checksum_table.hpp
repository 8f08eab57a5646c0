#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

/// The block checksums as they are stored: each writer has a segment of its own, so none waits for another.
namespace meshckpt::internal {

struct BlockChecksum {
  /// Counts through all tensors, in the order of their names.
  std::int64_t block = 0;
  std::uint64_t checksum = 0;
};

/// The size of the segment of a writer of `blocks` blocks: 0 for none.
[[nodiscard]] std::int64_t checksum_segment_bytes(std::int64_t blocks) noexcept;

[[nodiscard]] std::vector<std::uint64_t> make_checksum_segment(std::span<const BlockChecksum> checksums);

/// Fills its second argument with the words of a table from its first on.
using ReadWords = std::function<void(std::int64_t, std::span<std::uint64_t>)>;

/// The checksums by block. Throws `corrupt` unless all segments are sound and each block is in exactly one.
/// It reads a segment or a MiB at a time, since the table of a large job is mostly padding.
[[nodiscard]] std::vector<std::uint64_t> parse_checksum_table(std::int64_t words, const ReadWords& read,
                                                              std::int64_t block_count);
[[nodiscard]] std::vector<std::uint64_t> parse_checksum_table(std::span<const std::uint64_t> table,
                                                              std::int64_t block_count);

}  // namespace meshckpt::internal
