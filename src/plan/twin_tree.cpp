#include "plan/twin_tree.hpp"

#include <algorithm>
#include <utility>

namespace meshckpt::internal {
namespace {

template <class Items>
void rotate_by(Items& items, std::size_t turn) {
  if (!items.empty()) std::rotate(items.begin(), items.begin() + turn % items.size(), items.end());
}

/// A binomial tree from `root`, which has the message, over `others`.
void pass_along(TwinRoute& root, std::span<TwinRoute* const> others) {
  for (std::size_t place = 1; place <= others.size(); ++place) {
    const std::size_t above = place & (place - 1);
    TwinRoute& sender = above == 0 ? root : *others[above - 1];
    TwinRoute& receiver = *others[place - 1];
    receiver.from = sender.rank;
    receiver.hops = sender.hops + 1;
    sender.relays.push_back(receiver.rank);
  }
}

}  // namespace

std::vector<TwinRoute> route_to_twins(int owner, std::span<const int> twins, std::span<const int> nodes,
                                      std::size_t turn) {
  const auto node_of = [&](int rank) { return nodes.empty() ? 0 : nodes[rank]; };
  std::vector<TwinRoute> routes;
  routes.reserve(twins.size());
  for (const int rank : twins) routes.push_back({.rank = rank});
  std::vector<TwinRoute*> by_node(routes.size());
  std::ranges::transform(routes, by_node.begin(), [](TwinRoute& route) { return &route; });
  std::ranges::stable_sort(by_node, {}, [&](const TwinRoute* route) { return node_of(route->rank); });

  std::span<TwinRoute*> beside_owner;
  std::vector<std::span<TwinRoute*>> other_hosts;
  for (auto first = by_node.begin(); first != by_node.end();) {
    const int node = node_of((*first)->rank);
    const auto end = std::find_if(first, by_node.end(), [&](const TwinRoute* it) { return node_of(it->rank) != node; });
    std::span<TwinRoute*> host(std::exchange(first, end), end);
    rotate_by(host, turn);
    (node == node_of(owner) ? beside_owner : other_hosts.emplace_back()) = host;
  }
  rotate_by(other_hosts, turn);

  TwinRoute root{.rank = owner, .hops = -1};
  std::vector<TwinRoute*> gates(other_hosts.size());
  std::ranges::transform(other_hosts, gates.begin(), [](std::span<TwinRoute*> host) { return host.front(); });
  pass_along(root, gates);
  pass_along(root, beside_owner);
  for (const std::span<TwinRoute*> host : other_hosts) pass_along(*host.front(), host.subspan(1));
  return routes;
}

}  // namespace meshckpt::internal
