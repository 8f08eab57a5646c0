#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "storage/format/inventory.hpp"
#include "storage/local/local_record.hpp"

namespace meshckpt::internal {

/// Local. The files that one host has of a local step, open for reading. Its const functions are for any thread.
class HeldBlocks {
 public:
  struct Held {
    File file;
    LocalRecord record;
  };

  /// Returns its position in `files`. Throws for a file that is gone, damaged or cannot be read.
  std::size_t add(const std::filesystem::path& path);
  [[nodiscard]] const std::vector<Held>& files() const noexcept { return files_; }

  /// Fills `out` with the block at `begin` of a tensor, from any copy that has `expected` as its checksum, or else the
  /// one that its record gives. False if there is none.
  [[nodiscard]] bool read(std::uint32_t tensor, std::int64_t begin, std::optional<std::uint64_t> expected,
                          std::span<std::byte> out) const;

  /// The bytes of a blob, if a record here has them with its checksum.
  [[nodiscard]] std::optional<std::span<const std::byte>> find(const StoredBlob& blob) const;

  /// Reads all blocks of a file, and says for each whether it is sound.
  [[nodiscard]] std::vector<std::uint8_t> check(std::size_t file, const std::function<void()>& on_progress) const;
  /// Throws `corrupt` unless that has found all blocks of `path` sound.
  static void require_sound(const std::filesystem::path& path, std::span<const std::uint8_t> is_sound);

 private:
  struct Place {
    std::size_t file = 0;
    std::int64_t offset = 0;
    std::uint64_t checksum = 0;
  };

  std::vector<Held> files_;
  /// By tensor, and the byte at which the block begins.
  std::multimap<std::pair<std::uint32_t, std::int64_t>, Place> places_;
};

/// Calls `visit` with each block of a record, as an extent, and its checksum.
template <class Visit>
void for_each_block(const LocalRecord& record, Visit visit) {
  auto next_checksum = record.checksums.begin();
  for (const LocalExtent& extent : record.extents) {
    extent.for_each_block(record.block_bytes, [&](const LocalExtent& block) { visit(block, *next_checksum++); });
  }
}

}  // namespace meshckpt::internal
