#pragma once

#include <cstdint>
#include <span>
#include <tuple>
#include <vector>

#include "plan/plan.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

/// A blob that some rank has.
struct BlobOffer {
  StoredBlob record;
  int rank = 0;
  /// Counts that rank's blobs.
  std::uint32_t number = 0;

  static auto fields(auto& s) { return std::tie(s.record, s.rank, s.number); }
};

/// As the manifest has them.
[[nodiscard]] inline auto blob_order(const StoredBlob& blob) {
  return std::tie(blob.name, blob.kind, blob.key);
}

[[nodiscard]] inline auto offer_order(const BlobOffer& offer) {
  return blob_order(offer.record);
}

/// Both are sorted. Of two offers of one blob it keeps the lower, and throws if they differ.
void merge_offers(std::vector<BlobOffer>& lower, std::vector<BlobOffer> higher);

/// The first of each name and kind in sorted offers.
[[nodiscard]] std::vector<BlobOffer> firsts_of(std::span<const BlobOffer> offers);

/// Throws if sorted offers have one name for two kinds of entry, or the name of a tensor.
void require_one_kind_per_name(std::span<const BlobOffer> offers, const Plan& plan);

}  // namespace meshckpt::internal
