#include "plan/chunk_orders.hpp"

#include <algorithm>

#include "plan/twin_tree.hpp"

namespace meshckpt::internal {
namespace {

/// One of a rank's pieces that a share is for.
struct Part {
  int rank = 0;
  std::uint32_t share = 0;
  std::uint32_t piece = 0;
};

/// By rank, and then in the order of a message.
std::vector<Part> parts_of(const Partners& partners) {
  std::vector<Part> parts;
  for (std::uint32_t share = 0; share < partners.size(); ++share) {
    for (const Holder& holder : partners[share]) parts.push_back({holder.rank, share, holder.piece});
  }
  if (partners.size() > 1) std::ranges::stable_sort(parts, {}, &Part::rank);
  return parts;
}

/// The ranks that have the same shares, and so the same message.
struct Twins {
  std::vector<int> ranks;
  std::vector<std::span<const Part>> parts;
};

std::map<std::vector<std::uint32_t>, Twins> twins_among(std::span<const Part> parts, int owner) {
  std::map<std::vector<std::uint32_t>, Twins> by_shares;
  std::vector<std::uint32_t> shares;
  for (; !parts.empty(); parts = parts.subspan(shares.size())) {
    const int rank = parts.front().rank;
    shares.clear();
    while (shares.size() < parts.size() && parts[shares.size()].rank == rank)
      shares.push_back(parts[shares.size()].share);
    if (rank == owner) continue;
    Twins& twins = by_shares[shares];
    twins.ranks.push_back(rank);
    twins.parts.push_back(parts.first(shares.size()));
  }
  return by_shares;
}

std::vector<TwinRoute> straight_routes(int owner, std::span<const int> ranks) {
  std::vector<TwinRoute> routes;
  for (const int rank : ranks) routes.push_back({.rank = rank, .from = owner});
  return routes;
}

}  // namespace

void order_chunk(const Plan& plan, std::uint32_t unit, std::uint32_t round, const Chunk& chunk,
                 const Partners& partners, const PlanRules& rules, std::map<int, Orders>& orders) {
  OwnerOrder order{unit, round, chunk.spans};
  for (const Share& share : chunk.shares) order.shards.push_back({share.shard->tensor, share.shard->region, {}});
  const auto tell_owner = [&](const Part& part) {
    order.shards[part.share].holders.push_back({part.rank, part.piece});
  };
  const std::vector<Part> parts = parts_of(partners);
  for (const Part& part : parts) {
    if (part.rank == chunk.owner) tell_owner(part);
  }

  const auto by_shares = twins_among(parts, chunk.owner);
  std::int64_t peers = 0;
  for (const auto& [shares, twins] : by_shares) peers += std::ssize(twins.ranks);
  const bool is_for_nccl = plan.units[unit].on_device && peers <= rules.most_nccl_peers;
  for (const auto& [shares, twins] : by_shares) {
    const bool is_relayed = rules.direction == Direction::scatter && !is_for_nccl && twins.ranks.size() > 1;
    const std::vector<TwinRoute> routes =
        is_relayed ? route_to_twins(chunk.owner, twins.ranks, rules.nodes, chunk.owner + unit + round)
                   : straight_routes(chunk.owner, twins.ranks);
    for (std::size_t twin = 0; twin < routes.size(); ++twin) {
      const TwinRoute& route = routes[twin];
      Orders& own = orders[route.rank];
      own.relays.insert(own.relays.end(), route.relays.begin(), route.relays.end());
      for (const Part& part : twins.parts[twin]) {
        if (route.hops == 0) tell_owner(part);
        const bool continues = &part != twins.parts[twin].data();
        own.as_holder.push_back({unit, round, route.from, part.piece, chunk.spans[chunk.shares[part.share].span],
                                 continues, static_cast<std::uint8_t>(route.hops),
                                 static_cast<std::uint8_t>(route.relays.size())});
      }
    }
  }
  for (TwinShard& shard : order.shards) std::ranges::sort(shard.holders);
  for (const Span& span : chunk.spans) {
    if (rules.checksums_of) std::ranges::copy(rules.checksums_of(span), std::back_inserter(order.checksums));
  }
  orders[chunk.owner].as_owner.push_back(std::move(order));
}

}  // namespace meshckpt::internal
