#pragma once

#include <compare>
#include <tuple>
#include <utility>
#include <vector>

namespace meshckpt::internal {

/// Some ranks, kept as runs, so that a pipeline stage of thousands takes a few bytes.
class RankSet {
 public:
  RankSet() = default;
  /// The ranks [first, end).
  RankSet(int first, int end) : runs_{{first, end}} {}

  /// Adds ranks that are all above those here.
  void append(const RankSet& higher);

  [[nodiscard]] int size() const noexcept;
  [[nodiscard]] int lowest() const { return runs_.at(0).first; }
  [[nodiscard]] bool contains(int rank) const noexcept { return contains_run(rank, rank + 1); }
  [[nodiscard]] bool contains(const RankSet& other) const noexcept;
  [[nodiscard]] std::vector<int> ranks() const;

  friend auto operator<=>(const RankSet&, const RankSet&) = default;  // NOLINT(modernize-use-nullptr)
  static auto fields(auto& s) { return std::tie(s.runs_); }

 private:
  [[nodiscard]] bool contains_run(int first, int end) const noexcept;

  std::vector<std::pair<int, int>> runs_;
};

}  // namespace meshckpt::internal
