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

/// One file of a local step, as the rank that has looked at it tells rank 0.
struct FoundFile {
  int rank = 0;
  /// Its position among the files that this rank has open.
  std::size_t file = 0;
  std::vector<LocalExtent> extents;
  /// By block.
  std::vector<std::uint64_t> checksums;
  std::vector<std::uint8_t> is_sound;

  static auto fields(auto& s) { return std::tie(s.rank, s.file, s.extents, s.checksums, s.is_sound); }
};

/// For each stretch of the blobs' bytes, a rank that has it.
struct BlobHolders {
  /// By the stretch's offset.
  std::map<std::int64_t, int> ranks;

  /// The only one that may have the blob, or else rank 0.
  [[nodiscard]] int of(const StoredBlob& blob) const;
  static auto fields(auto& s) { return std::tie(s.ranks); }
};

/// What some ranks have found of a local step.
struct Findings {
  std::vector<FoundFile> files;
  /// Without the blobs, which stay with their holders.
  StepNotes notes;
  BlobHolders holders;
  std::vector<std::string> troubles;

  void merge(Findings higher);
  static auto fields(auto& s) { return std::tie(s.files, s.notes, s.holders, s.troubles); }
};

/// Local, on rank 0. Where each block of a local step has a sound copy.
class BlockCensus {
 public:
  /// Blocks for one rank to take from one of its files.
  struct Share {
    std::size_t file = 0;
    LocalExtent extent;
    std::vector<std::uint64_t> checksums;

    static auto fields(auto& s) { return std::tie(s.file, s.extent, s.checksums); }
  };

  /// Throws `corrupt` if the description is not whole, or if the files do not fit it.
  explicit BlockCensus(Findings findings);

  /// With all blobs and all checksums.
  [[nodiscard]] const Inventory& inventory() const noexcept { return inventory_; }
  [[nodiscard]] const BlobHolders& holders() const noexcept { return holders_; }
  /// By rank.
  [[nodiscard]] std::vector<std::vector<StoredBlob>> blobs_by_holder(int ranks) const;

  /// Throws `corrupt` unless every block has a sound copy.
  void require_all_blocks() const;
  /// Whether nothing that is known of the step differs from `checkpoint`. If so, that gives the missing checksums.
  [[nodiscard]] bool agrees_with(const Inventory& checkpoint);

  /// As `Listing::reader_sets`, for ranks that share folders as in `folders`. Returns the set of each block.
  [[nodiscard]] std::vector<std::uint32_t> sort_by_readers(std::span<const int> folders,
                                                           std::vector<std::vector<int>>& reader_sets) const;
  /// By rank. Each block is in one share: its owner's, if that is sound.
  [[nodiscard]] std::vector<std::vector<Share>> share_out(int ranks) const;

 private:
  template <class Visit>
  void for_each_found_block(Visit visit) const;

  std::vector<FoundFile> files_;
  BlobHolders holders_;
  Inventory inventory_;
  /// By block: whether some record has its checksum, and whether some copy is sound.
  std::vector<bool> is_known_;
  std::vector<bool> is_present_;
};

}  // namespace meshckpt::internal
