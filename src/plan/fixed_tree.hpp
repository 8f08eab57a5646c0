#pragma once

#include <span>
#include <vector>

#include "plan/twin_tree.hpp"

namespace meshckpt::internal {

/// Routes messages among twins along edges that never change, for a transport that pays for each connection. A twin has
/// at most five neighbours, however many there are and whichever of them a message starts from.
///
/// The twins of a host form a binary tree, and so do the hosts' roots. So a message enters each host once.
class FixedTree {
 public:
  /// `twins` are sorted. `nodes` gives each rank's host; if it is empty, all are on one.
  FixedTree(std::span<const int> twins, std::span<const int> nodes);

  [[nodiscard]] std::vector<int> neighbours_of(int twin) const;
  /// For a message that `owner` gives to the twin `entry`. If the owner is a twin, it is the entry itself.
  [[nodiscard]] TwinRoute route_to(int twin, int owner, int entry) const;

 private:
  struct Node {
    int rank = 0;
    int parent = -1;
    int depth = 0;
    std::vector<int> children = {};
  };

  [[nodiscard]] const Node& node_of(int twin) const;
  void attach(int child, int parent);

  /// Sorted by rank.
  std::vector<Node> tree_;
};

}  // namespace meshckpt::internal
