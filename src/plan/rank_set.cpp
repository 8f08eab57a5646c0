#include "plan/rank_set.hpp"

#include <algorithm>

namespace meshckpt::internal {

void RankSet::append(const RankSet& higher) {
  for (const auto& [first, end] : higher.runs_) {
    if (!runs_.empty() && runs_.back().second == first) {
      runs_.back().second = end;
    } else {
      runs_.emplace_back(first, end);
    }
  }
}

int RankSet::size() const noexcept {
  int count = 0;
  for (const auto& [first, end] : runs_) count += end - first;
  return count;
}

bool RankSet::contains(const RankSet& other) const noexcept {
  return std::all_of(other.runs_.begin(), other.runs_.end(),
                     [this](const auto& run) { return contains_run(run.first, run.second); });
}

std::vector<int> RankSet::ranks() const {
  std::vector<int> all;
  for (const auto& [first, end] : runs_) {
    for (int rank = first; rank < end; ++rank) all.push_back(rank);
  }
  return all;
}

bool RankSet::contains_run(int first, int end) const noexcept {
  const auto run = std::partition_point(runs_.begin(), runs_.end(), [&](const auto& r) { return r.second <= first; });
  return run != runs_.end() && run->first <= first && end <= run->second;
}

}  // namespace meshckpt::internal
