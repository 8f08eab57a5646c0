#pragma once

#include <span>
#include <vector>

#include "plan/rank_set.hpp"

namespace meshckpt::internal {

/// By rank, the one that writes in its place when at most `per_node` of `group` write on each node.
/// `nodes` gives every rank a number that it shares with the others on its node.
[[nodiscard]] std::vector<int> writers_of_nodes(const RankSet& group, std::span<const int> nodes, int per_node);

}  // namespace meshckpt::internal
