#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "base/running_checksum.hpp"
#include "storage/format/inventory.hpp"

/// The two JSON documents of a checkpoint. The parsers trust nothing, and throw `corrupt`.
namespace meshckpt::internal {

/// The tensors: the same for every save of one structure.
struct Index {
  std::int64_t block_bytes = 0;
  /// Sorted by name.
  std::vector<StoredTensor> tensors;
  /// Of all tensors together; set by the parser, like each tensor's `first_block`.
  std::int64_t block_count = 0;
};

/// What differs from save to save.
struct Manifest {
  Metadata metadata;
  /// The sizes of the files after state.h5.
  std::vector<std::int64_t> part_bytes;
  /// Sorted; their offsets count from the start of the blobs dataset.
  std::vector<StoredBlob> blobs;
};

[[nodiscard]] std::string write_index(const Index& index);
[[nodiscard]] Index parse_index(std::string_view json);

/// The text of a manifest is its opening, the records of its blobs in any number of runs, and its closing.
[[nodiscard]] std::string manifest_opening(const Metadata& metadata, std::span<const std::int64_t> part_bytes);
[[nodiscard]] std::string manifest_records(std::span<const StoredBlob> blobs, bool follow_others);
inline constexpr std::string_view manifest_closing = "]}";

[[nodiscard]] std::string write_manifest(const Manifest& manifest);
[[nodiscard]] Manifest parse_manifest(std::string_view json);

/// What is left of a document whose start other ranks hold.
struct DocumentEnd {
  RunningChecksum start;
  std::string text;

  static auto fields(auto& s) { return std::tie(s.start, s.text); }
};

/// A document as it is stored: followed by its checksum. With a `start`, only its end is given and returned.
[[nodiscard]] std::string seal(std::string document, RunningChecksum start = {});
[[nodiscard]] std::string unseal(std::string stored);

}  // namespace meshckpt::internal
