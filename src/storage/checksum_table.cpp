#include "storage/checksum_table.hpp"

#include "base/errors.hpp"
#include "base/hash.hpp"

namespace meshckpt::internal {

std::int64_t checksum_segment_bytes(std::int64_t blocks) noexcept {
  return blocks == 0 ? 0 : (2 * blocks + 2) * std::int64_t{sizeof(std::uint64_t)};
}

std::vector<std::uint64_t> make_checksum_segment(std::span<const BlockChecksum> checksums) {
  if (checksums.empty()) return {};
  std::vector<std::uint64_t> words = {checksums.size()};
  for (const BlockChecksum& entry : checksums) {
    words.push_back(static_cast<std::uint64_t>(entry.block));
    words.push_back(entry.checksum);
  }
  words.push_back(checksum(std::as_bytes(std::span(words))));
  return words;
}

std::vector<std::uint64_t> parse_checksum_table(std::span<const std::uint64_t> table, std::int64_t block_count) {
  const auto check = [](bool holds) {
    if (!holds) fail(ErrorCode::corrupt, "the table of checksums is damaged");
  };
  check(block_count <= std::ssize(table) / 2);
  std::vector<std::uint64_t> checksums(block_count);
  std::vector<bool> seen(block_count);
  std::int64_t missing = block_count;
  while (!table.empty()) {
    const std::uint64_t count = table.front();
    if (count == 0) {
      table = table.subspan(1);
      continue;
    }
    check(count < table.size() / 2);
    const std::span<const std::uint64_t> segment = table.first(2 * count + 1);
    check(checksum(std::as_bytes(segment)) == table[segment.size()]);
    for (std::size_t at = 1; at < segment.size(); at += 2) {
      const std::uint64_t block = segment[at];
      check(block < checksums.size() && !seen[block]);
      seen[block] = true;
      checksums[block] = segment[at + 1];
      --missing;
    }
    table = table.subspan(segment.size() + 1);
  }
  check(missing == 0);
  return checksums;
}

}  // namespace meshckpt::internal
