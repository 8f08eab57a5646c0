#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <tuple>
#include <vector>

#include "comm/channel.hpp"
#include "storage/format/inventory.hpp"
#include "storage/local/local_record.hpp"

namespace meshckpt::internal {

/// An extent of a file of a local step, as the rank that has looked at it reports it.
struct FoundExtent {
  int rank = 0;
  /// Its file's position among those that this rank has open.
  std::size_t file = 0;
  LocalExtent extent;
  /// By block.
  std::vector<std::uint64_t> checksums;
  std::vector<std::uint8_t> is_sound = {};

  static auto fields(auto& s) { return std::tie(s.rank, s.file, s.extent, s.checksums, s.is_sound); }
};

/// Where each block of a local step has a sound copy. Each tensor is counted by one rank, so none hears of all blocks.
/// All is collective.
class BlockCensus {
 public:
  /// Rank 0 brings the inventory, and each rank what it has `found`. Throws `corrupt` if the two do not fit.
  BlockCensus(Channel& channel, const Inventory& inventory, std::vector<FoundExtent> found);

  /// Throws `corrupt` unless every block has a sound copy.
  void require_all_blocks(const Inventory& inventory) const;
  /// Whether no known checksum differs from those that rank 0 brings. If so, they stand in for the missing ones.
  [[nodiscard]] bool agrees_with(ByBlock<std::uint64_t> checksums);

  /// Local. Of the tensors that this rank counts.
  [[nodiscard]] ByBlock<std::uint64_t> checksums() const;
  /// As `Listing::reader_sets`, for ranks that share folders as in `folders`. Returns the set of each block counted
  /// here.
  [[nodiscard]] ByBlock<std::uint32_t> sort_by_readers(std::span<const int> folders,
                                                       std::vector<std::vector<int>>& reader_sets) const;
  /// The blocks that this rank is to take from its files. Each block goes to one rank: its owner, if that copy is
  /// sound.
  [[nodiscard]] std::vector<FoundExtent> share_out() const;

 private:
  struct Block {
    std::uint64_t checksum = 0;
    /// Whether some record has its checksum, and whether some copy is sound.
    bool is_known = false;
    bool is_present = false;
  };

  [[nodiscard]] int counter_of(std::uint32_t tensor) const;
  void count(const FoundExtent& found);
  template <class Visit>
  void for_each_sound_block(Visit visit) const;

  Channel& channel_;
  std::int64_t block_bytes_ = 0;
  std::vector<std::int64_t> tensor_bytes_;
  /// These two are of the tensors that this rank counts.
  std::vector<FoundExtent> found_;
  ByBlock<Block> blocks_;
};

}  // namespace meshckpt::internal
