#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "storage/format/inventory.hpp"
#include "storage/local/local_record.hpp"

namespace meshckpt::internal {

/// For each stretch of the blobs' bytes, a rank that has it.
struct BlobHolders {
  /// By the stretch's offset.
  std::map<std::int64_t, int> ranks;

  /// The only one that may have the blob, or else rank 0.
  [[nodiscard]] int of(const StoredBlob& blob) const;
  [[nodiscard]] std::vector<std::vector<StoredBlob>> by_rank(std::span<const StoredBlob> blobs, int rank_count) const;

  static auto fields(auto& s) { return std::tie(s.ranks); }
};

/// What some ranks tell rank 0 of a local step. Its blocks are a matter for the `BlockCensus`.
struct Findings {
  /// Without the blobs, which stay with their holders.
  StepNotes notes;
  BlobHolders holders;
  std::vector<std::string> troubles;

  void add(const StepNotes& found, int rank);
  void merge(Findings higher);

  /// With all blobs and no checksum. Throws `corrupt` unless the index and the whole manifest were found.
  [[nodiscard]] Inventory inventory() const;

  static auto fields(auto& s) { return std::tie(s.notes, s.holders, s.troubles); }
};

/// Whether two sources list the same tensors and the same blobs, in blocks of one size, from as many ranks.
[[nodiscard]] bool have_same_entries(const Inventory& one, const Inventory& other);

}  // namespace meshckpt::internal
