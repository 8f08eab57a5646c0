#include "plan/crews.hpp"

#include <algorithm>
#include <map>

#include "base/numbers.hpp"

namespace meshckpt::internal {
namespace {

/// A file costs more than it gains unless it gets about this much.
constexpr std::int64_t least_bytes_in_own_file = 16 * mib;
constexpr std::int64_t most_files_of_a_group = 256;

std::map<int, std::vector<int>> ranks_by_node(std::span<const int> ranks, std::span<const int> nodes) {
  std::map<int, std::vector<int>> by_node;
  for (const int rank : ranks) by_node[nodes[rank]].push_back(rank);
  return by_node;
}

/// Evenly spaced, from the first on.
std::vector<int> at_most(int count, std::vector<int> ranks) {
  if (count == 0 || count >= std::ssize(ranks)) return ranks;
  std::vector<int> kept;
  kept.reserve(count);
  for (std::int64_t i = 0; i < count; ++i) kept.push_back(ranks[ceil_div(i * std::ssize(ranks), count)]);
  return kept;
}

}  // namespace

Spread choose_spread(const RankSet& group, std::int64_t bytes, std::span<const int> nodes, const CrewRules& rules) {
  std::int64_t hosts = 0;
  std::int64_t writers = 0;
  for (auto& [node, ranks] : ranks_by_node(group.ranks(), nodes)) {
    ++hosts;
    writers += std::ssize(at_most(rules.most_per_node, std::move(ranks)));
  }
  std::int64_t crews = rules.most_per_file == 0 ? 1 : std::min(hosts, ceil_div(writers, rules.most_per_file));
  if (rules.rivals == Rivals::hosts) crews = hosts;
  const std::int64_t wanted = rules.rivals == Rivals::ranks ? writers : crews;
  const std::int64_t worthwhile = std::min({wanted, bytes / least_bytes_in_own_file, most_files_of_a_group});
  const std::int64_t files = std::max<std::int64_t>(rules.may_add_files ? worthwhile : 0, rules.least_files);
  return {static_cast<int>(files), static_cast<int>(std::min(crews, files))};
}

int crew_with_host(int node, const RankSet& group, int count, std::span<const int> nodes) {
  const auto by_node = ranks_by_node(group.ranks(), nodes);
  return static_cast<int>(std::distance(by_node.begin(), by_node.find(node)) * count / std::ssize(by_node));
}

std::vector<int> members_of(const RankSet& group, Crew crew, std::span<const int> nodes, const CrewRules& rules) {
  auto by_node = ranks_by_node(group.ranks(), nodes);
  std::vector<int> members;
  std::int64_t host = 0;
  for (auto& [node, ranks] : by_node) {
    if (host++ * crew.count / std::ssize(by_node) != crew.number) continue;
    const std::vector<int> writers = at_most(rules.most_per_node, std::move(ranks));
    members.insert(members.end(), writers.begin(), writers.end());
  }
  members = at_most(rules.most_per_file, std::move(members));
  std::ranges::sort(members);
  return members;
}

std::vector<int> delegates_among(std::span<const int> members, const RankSet& group, std::span<const int> nodes) {
  const auto by_node = ranks_by_node(members, nodes);
  std::vector<int> delegates(nodes.size());
  std::size_t strangers = 0;
  for (const int rank : group.ranks()) {
    const auto near = by_node.find(nodes[rank]);
    if (near == by_node.end()) {
      delegates[rank] = members[strangers++ % members.size()];
    } else {
      const auto above = std::ranges::upper_bound(near->second, rank);
      delegates[rank] = above == near->second.begin() ? *above : *std::prev(above);
    }
  }
  return delegates;
}

}  // namespace meshckpt::internal
