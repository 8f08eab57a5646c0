#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace meshckpt::internal {

/// Bytes [begin, end) of one item: a tensor or a file.
struct Stretch {
  std::size_t item = 0;
  std::int64_t begin = 0;
  std::int64_t end = 0;

  [[nodiscard]] std::int64_t bytes() const noexcept { return end - begin; }
};

[[nodiscard]] std::int64_t total_bytes(std::span<const Stretch> stretches);

/// One rank's consecutive, nearly equal share of `all`. A stretch is cut only a multiple of `grain` from its beginning.
[[nodiscard]] std::vector<Stretch> share_of(std::span<const Stretch> all, std::int64_t grain, int rank, int ranks);

/// Calls `visit` with each of `stretches`, in pieces of at most `piece_bytes`.
template <class Visit>
void for_each_piece(std::span<const Stretch> stretches, std::int64_t piece_bytes, Visit visit) {
  for (const Stretch& stretch : stretches) {
    for (std::int64_t at = stretch.begin; at < stretch.end; at += piece_bytes) {
      visit(Stretch{stretch.item, at, std::min(at + piece_bytes, stretch.end)});
    }
  }
}

}  // namespace meshckpt::internal
