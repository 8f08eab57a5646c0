#include "plan/twin_tree.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

namespace meshckpt::internal {
namespace {

int node_among(std::span<const int> nodes, int rank) {
  return nodes.empty() ? 0 : nodes[rank];
}

/// The size of `ranks` if it is not among them.
std::size_t position_among(const std::vector<int>& ranks, int rank) {
  const auto found = std::ranges::lower_bound(ranks, rank);
  return found != ranks.end() && *found == rank ? found - ranks.begin() : ranks.size();
}

}  // namespace

/// A binomial tree over the positions below `count`. Its root is `root`, which is `count` if it is outside of them.
/// The others have the places from 1 on, starting with the one whose turn it is.
class TwinTree::Line {
 public:
  Line(std::size_t count, std::size_t root, std::size_t turn)
      : root_(root), others_(root < count ? count - 1 : count), shift_(others_ == 0 ? 0 : turn % others_) {}

  [[nodiscard]] int depth_of(std::size_t position) const { return std::popcount(place_of(position)); }

  [[nodiscard]] std::size_t above(std::size_t position) const {
    const std::size_t place = place_of(position);
    return position_at(place & (place - 1));
  }

  [[nodiscard]] std::vector<std::size_t> below(std::size_t position) const {
    const std::size_t place = place_of(position);
    std::vector<std::size_t> positions;
    for (std::size_t bit = 1; (place & bit) == 0 && place + bit <= others_; bit *= 2) {
      positions.push_back(position_at(place + bit));
    }
    return positions;
  }

 private:
  [[nodiscard]] std::size_t place_of(std::size_t position) const {
    if (position == root_ || others_ == 0) return 0;
    return (position - (position > root_ ? 1 : 0) + others_ - shift_) % others_ + 1;
  }

  [[nodiscard]] std::size_t position_at(std::size_t place) const {
    if (place == 0 || others_ == 0) return root_;
    const std::size_t other = (place - 1 + shift_) % others_;
    return other + (other >= root_ ? 1 : 0);
  }

  std::size_t root_;
  std::size_t others_;
  std::size_t shift_;
};

std::vector<std::vector<int>> twins_by_host(std::span<const int> twins, std::span<const int> nodes) {
  std::map<int, std::vector<int>> by_node;
  for (const int rank : twins) by_node[node_among(nodes, rank)].push_back(rank);
  std::vector<std::vector<int>> hosts;
  hosts.reserve(by_node.size());
  for (auto& [node, ranks] : by_node) hosts.push_back(std::move(ranks));
  return hosts;
}

TwinTree::TwinTree(std::span<const int> twins, std::span<const int> nodes)
    : nodes_(nodes), hosts_(twins_by_host(twins, nodes)) {}

std::size_t TwinTree::host_of(int rank) const {
  const int node = node_among(nodes_, rank);
  const auto node_of_host = [this](const std::vector<int>& host) { return node_among(nodes_, host.front()); };
  const auto found = std::ranges::lower_bound(hosts_, node, {}, node_of_host);
  return found != hosts_.end() && node_of_host(*found) == node ? found - hosts_.begin() : hosts_.size();
}

int TwinTree::gate_of(std::size_t host, std::size_t turn) const {
  return hosts_[host][turn % hosts_[host].size()];
}

std::vector<int> TwinTree::receivers_from(int owner, std::size_t turn) const {
  const std::size_t home = host_of(owner);
  std::vector<int> receivers;
  for (const std::size_t host : Line(hosts_.size(), home, turn).below(home)) receivers.push_back(gate_of(host, turn));
  if (home == hosts_.size()) return receivers;
  const std::vector<int>& beside = hosts_[home];
  const std::size_t root = position_among(beside, owner);
  for (const std::size_t position : Line(beside.size(), root, turn).below(root)) receivers.push_back(beside[position]);
  return receivers;
}

TwinRoute TwinTree::route_to(int twin, int owner, std::size_t turn) const {
  const std::size_t home = host_of(owner);
  const std::size_t host = host_of(twin);
  const auto first_on = [&](std::size_t some_host) { return some_host == home ? owner : gate_of(some_host, turn); };
  const std::vector<int>& beside = hosts_[host];
  const std::size_t root = position_among(beside, first_on(host));
  const std::size_t own = position_among(beside, twin);
  const Line between_hosts(hosts_.size(), home, turn);
  const Line within_host(beside.size(), root, turn);

  TwinRoute route{.hops = between_hosts.depth_of(host) + within_host.depth_of(own) - 1};
  if (own == root) {
    route.from = first_on(between_hosts.above(host));
    for (const std::size_t next : between_hosts.below(host)) route.relays.push_back(gate_of(next, turn));
  } else {
    route.from = within_host.above(own) == root ? first_on(host) : beside[within_host.above(own)];
  }
  for (const std::size_t position : within_host.below(own)) route.relays.push_back(beside[position]);
  return route;
}

}  // namespace meshckpt::internal
