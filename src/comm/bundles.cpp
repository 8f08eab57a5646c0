#include "comm/bundles.hpp"

#include "group/tree.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "comm/channel.hpp"

namespace meshckpt::internal {

Bundles place_bundles(std::span<const std::int64_t> bytes_by_rank, std::int64_t alignment, bool may_pass_up) {
  // A rank may get nearly this much from each of its children.
  const std::int64_t enough = may_pass_up ? std::clamp(alignment, 256 * kib, 4 * mib) : 0;
  const auto ranks = static_cast<int>(bytes_by_rank.size());
  Bundles bundles{.places = std::vector<BundlePlace>(ranks)};
  std::vector<std::int64_t> carried(bytes_by_rank.begin(), bytes_by_rank.end());
  for (int rank = ranks - 1; rank >= 0; --rank) {
    bundles.places[rank].keeps = rank == 0 || carried[rank] >= enough;
    if (!bundles.places[rank].keeps) carried[tree::parent_of(rank)] += carried[rank];
  }
  std::vector<std::int64_t> next_from_child(ranks);
  for (int rank = 0; rank < ranks; ++rank) {
    BundlePlace& place = bundles.places[rank];
    std::int64_t& next = place.keeps ? bundles.bytes : next_from_child[tree::parent_of(rank)];
    place.offset = next;
    next += place.keeps ? round_up(carried[rank], alignment) : carried[rank];
    next_from_child[rank] = place.offset + bytes_by_rank[rank];
  }
  return bundles;
}

}  // namespace meshckpt::internal
