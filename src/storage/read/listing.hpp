#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "comm/mesh_context.hpp"
#include "meshckpt/value.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

/// A source as the ranks of a job know it. What grows with the job, or with the tensors' bytes, is on one rank each.
struct Listing {
  /// Abridged, and without checksums.
  std::shared_ptr<const Inventory> inventory;
  /// As it was given.
  std::filesystem::path path = {};
  /// On rank 0.
  std::vector<StoredBlob> all_blobs = {};
  /// On rank 0 too, but those of a local step on the ranks that have counted them.
  ByBlock<std::uint64_t> checksums = {};
  /// For a `Reader`: small values, encoded, by name.
  std::map<std::string, Bytes, std::less<>> values = {};
  /// For a local step: the sets of ranks that can read a block, and beside the checksums which set that is for each
  /// block. The first set is empty, and stands for all ranks.
  std::vector<std::vector<int>> reader_sets = {};
  ByBlock<std::uint32_t> readers_by_block = {};
};

/// While it lives, the collective listings of `path` on this mesh give `listing`, and look at no file.
class ListingOffer {
 public:
  ListingOffer(MeshContext& mesh, std::filesystem::path path, std::shared_ptr<const Listing> listing);
  ~ListingOffer();
  ListingOffer(const ListingOffer&) = delete;
  ListingOffer& operator=(const ListingOffer&) = delete;

 private:
  MeshContext& mesh_;
  std::filesystem::path path_;
};

/// Local. Sorts the checksums of all blocks by tensor. None give none.
[[nodiscard]] ByBlock<std::uint64_t> checksums_by_tensor(const Inventory& inventory,
                                                         std::span<const std::uint64_t> all);

/// Local. Moves what stays on rank 0 into `listing`.
[[nodiscard]] Inventory abridge(Inventory inventory, Listing& listing);

/// Collective. Without the checksums. While it lives, it can serve the next `list_to_restore` on this mesh.
[[nodiscard]] std::shared_ptr<const Listing> list_for_readers(MeshContext& mesh, const std::filesystem::path& path);

/// Collective. Lets each rank read any blob by itself, as it can anyway unless the source is a local step.
void make_all_blobs_readable(Channel& channel, const Listing& listing);

/// Collective.
[[nodiscard]] Listing list_to_restore(MeshContext& mesh, const std::filesystem::path& path);

/// Local. For files that are opened later, when the working directory may be another.
[[nodiscard]] Inventory with_absolute_paths(Inventory inventory);

}  // namespace meshckpt::internal
