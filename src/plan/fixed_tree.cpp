#include "plan/fixed_tree.hpp"

#include <algorithm>

namespace meshckpt::internal {

FixedTree::FixedTree(std::span<const int> twins, std::span<const int> nodes) {
  for (const int rank : twins) tree_.push_back({rank});
  const std::vector<std::vector<int>> hosts = twins_by_host(twins, nodes);
  for (std::size_t host = 0; host < hosts.size(); ++host) {
    const std::vector<int>& ranks = hosts[host];
    if (host > 0) attach(ranks.front(), hosts[(host - 1) / 2].front());
    for (std::size_t place = 1; place < ranks.size(); ++place) attach(ranks[place], ranks[(place - 1) / 2]);
  }
}

const FixedTree::Node& FixedTree::node_of(int twin) const {
  return *std::ranges::lower_bound(tree_, twin, {}, &Node::rank);
}

void FixedTree::attach(int child, int parent) {
  Node& above = *std::ranges::lower_bound(tree_, parent, {}, &Node::rank);
  above.children.push_back(child);
  *std::ranges::lower_bound(tree_, child, {}, &Node::rank) = {child, parent, above.depth + 1};
}

std::vector<int> FixedTree::neighbours_of(int twin) const {
  const Node& node = node_of(twin);
  std::vector<int> neighbours = node.children;
  if (node.parent >= 0) neighbours.push_back(node.parent);
  return neighbours;
}

TwinRoute FixedTree::route_to(int twin, int owner, int entry) const {
  const Node* const target = &node_of(twin);
  TwinRoute route{.from = owner, .hops = owner == entry ? -1 : 0, .relays = neighbours_of(twin)};
  // Both ends climb until they meet. The message comes from above, unless they meet at the twin itself.
  const Node* upstream = &node_of(entry);
  const Node* downstream = target;
  for (; upstream != downstream; ++route.hops) {
    if (upstream->depth > downstream->depth) {
      route.from = upstream->rank;
      upstream = &node_of(upstream->parent);
    } else {
      downstream = &node_of(downstream->parent);
    }
  }
  if (downstream != target) route.from = target->parent;
  std::erase(route.relays, route.from);
  return route;
}

}  // namespace meshckpt::internal
