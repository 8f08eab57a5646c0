#include "plan/delegates.hpp"

#include <algorithm>
#include <map>

namespace meshckpt::internal {

std::vector<int> writers_of_nodes(const RankSet& group, std::span<const int> nodes, int per_node) {
  std::map<int, std::vector<int>> by_node;
  for (const int rank : group.ranks()) by_node[nodes[rank]].push_back(rank);
  std::vector<int> delegates(nodes.size());
  for (const auto& [node, ranks] : by_node) {
    const std::size_t writers = std::min<std::size_t>(per_node, ranks.size());
    int writer = ranks.front();
    for (std::size_t i = 0; i < ranks.size(); ++i) {
      if (i * writers % ranks.size() < writers) writer = ranks[i];
      delegates[ranks[i]] = writer;
    }
  }
  return delegates;
}

}  // namespace meshckpt::internal
