#include "plan/share.hpp"

#include "base/numbers.hpp"

namespace meshckpt::internal {

std::int64_t total_bytes(std::span<const Stretch> stretches) {
  std::int64_t total = 0;
  for (const Stretch& stretch : stretches) total += stretch.bytes();
  return total;
}

std::vector<Stretch> share_of(std::span<const Stretch> all, std::int64_t grain, int rank, int ranks) {
  const std::int64_t each = ceil_div(total_bytes(all), ranks);
  std::vector<Stretch> share;
  std::int64_t before = 0;
  for (const Stretch& stretch : all) {
    const auto start_of = [&](int owner) {
      const std::int64_t wanted = std::max<std::int64_t>(each * owner - before, 0);
      return stretch.begin + std::min(round_up(wanted, grain), stretch.bytes());
    };
    if (start_of(rank) < start_of(rank + 1)) share.push_back({stretch.item, start_of(rank), start_of(rank + 1)});
    before += stretch.bytes();
  }
  return share;
}

}  // namespace meshckpt::internal
