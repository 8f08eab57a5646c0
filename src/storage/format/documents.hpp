#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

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

[[nodiscard]] std::string write_manifest(const Manifest& manifest);
[[nodiscard]] Manifest parse_manifest(std::string_view json);

/// A document as it is stored: followed by its checksum.
[[nodiscard]] std::string seal(std::string document);
[[nodiscard]] std::string unseal(std::string stored);

}  // namespace meshckpt::internal
