#pragma once

#include <vector>

/// The binomial tree over a group's ranks, with rank 0 at its root.
namespace meshckpt::internal::tree {

[[nodiscard]] inline int parent_of(int rank) noexcept {
  return rank & (rank - 1);
}

/// In ascending order. Each stands for the ranks from itself up to the next.
[[nodiscard]] inline std::vector<int> children_of(int rank, int ranks) {
  std::vector<int> children;
  for (int distance = 1; (rank & distance) == 0 && rank + distance < ranks; distance *= 2) {
    children.push_back(rank + distance);
  }
  return children;
}

[[nodiscard]] inline std::vector<int> neighbours_of(int rank, int ranks) {
  std::vector<int> neighbours = children_of(rank, ranks);
  if (rank > 0) neighbours.push_back(parent_of(rank));
  return neighbours;
}

}  // namespace meshckpt::internal::tree
