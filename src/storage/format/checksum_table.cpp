#include "storage/format/checksum_table.hpp"

#include <algorithm>
#include <utility>

#include "base/errors.hpp"
#include "base/hash.hpp"

namespace meshckpt::internal {
namespace {

/// Moves forward over a table.
class TableWindow {
 public:
  TableWindow(std::int64_t words, const ReadWords& read) : words_(words), read_(read) {}

  [[nodiscard]] std::span<const std::uint64_t> at(std::int64_t first, std::int64_t count) {
    constexpr std::int64_t least_words = std::int64_t{1} << 17;
    if (first + count > first_ + std::ssize(held_)) {
      first_ = first;
      held_.resize(std::min(std::max(count, least_words), words_ - first));
      read_(first, held_);
    }
    return std::span(held_).subspan(first - first_, count);
  }

 private:
  std::int64_t words_;
  const ReadWords& read_;
  std::int64_t first_ = 0;
  std::vector<std::uint64_t> held_;
};

}  // namespace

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

std::vector<std::uint64_t> parse_checksum_table(std::int64_t words, const ReadWords& read, std::int64_t block_count) {
  const auto check = [](bool holds) {
    if (!holds) fail(ErrorCode::corrupt, "the table of checksums is damaged");
  };
  check(block_count <= words / 2);
  std::vector<std::uint64_t> checksums(block_count);
  std::vector<bool> seen(block_count);
  std::int64_t missing = block_count;
  TableWindow table(words, read);
  for (std::int64_t next = 0; next < words;) {
    const std::uint64_t count = table.at(next, 1).front();
    if (count == 0) {
      ++next;
      continue;
    }
    check(std::cmp_less(count, (words - next) / 2) && std::cmp_less_equal(count, missing));
    const std::span<const std::uint64_t> sealed = table.at(next, 2 * static_cast<std::int64_t>(count) + 2);
    const std::span<const std::uint64_t> segment = sealed.first(sealed.size() - 1);
    check(checksum(std::as_bytes(segment)) == sealed.back());
    for (std::size_t at = 1; at < segment.size(); at += 2) {
      const std::uint64_t block = segment[at];
      check(block < checksums.size() && !seen[block]);
      seen[block] = true;
      checksums[block] = segment[at + 1];
      --missing;
    }
    next += std::ssize(sealed);
  }
  check(missing == 0);
  return checksums;
}

std::vector<std::uint64_t> parse_checksum_table(std::span<const std::uint64_t> table, std::int64_t block_count) {
  const auto read = [&](std::int64_t first, std::span<std::uint64_t> out) {
    std::ranges::copy(table.subspan(first, out.size()), out.begin());
  };
  return parse_checksum_table(std::ssize(table), read, block_count);
}

}  // namespace meshckpt::internal
