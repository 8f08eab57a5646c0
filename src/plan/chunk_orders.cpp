#include "plan/chunk_orders.hpp"

#include <algorithm>
#include <iterator>

namespace meshckpt::internal {
namespace {

/// One of a partner's pieces that a share is for.
struct Part {
  std::uint32_t share = 0;
  std::uint32_t piece = 0;
};

/// By partner, in the order of a message.
using PartsByRank = std::map<int, std::vector<Part>>;

PartsByRank parts_of(const Partners& partners) {
  PartsByRank parts;
  for (std::uint32_t share = 0; share < partners.size(); ++share) {
    for (const Holder& holder : partners[share]) parts[holder.rank].push_back({share, holder.piece});
  }
  return parts;
}

/// The ranks of a party that the owner deals with, which include itself if it is one of them.
std::vector<int> reached_by_owner(const Party& party, const HolderOrder& order) {
  if (order.entry >= 0 && order.entry != order.owner) return {order.entry};
  std::vector<int> ranks = order.entry >= 0 ? std::get<FixedTree>(party.tree).neighbours_of(order.owner)
                                            : std::get<TwinTree>(party.tree).receivers_from(order.owner, order.turn());
  if (std::ranges::binary_search(party.ranks, order.owner)) ranks.push_back(order.owner);
  return ranks;
}

}  // namespace

void order_chunk(std::uint32_t unit, std::uint32_t round, const Chunk& chunk, const Partners& partners,
                 const PlanRules& rules, Parties& parties, std::map<int, Orders>& orders) {
  OwnerOrder for_owner{unit, round, chunk.spans, {}, {}, chunk.copied_by, chunk.is_copy};
  for (const Share& share : chunk.shares) for_owner.shards.push_back({share.shard->tensor, share.shard->region, {}});
  for (const auto& [partner, parts] : parts_of(partners)) {
    Party* const party = parties.party_of(partner);
    HolderOrder order{.unit = unit, .round = round, .owner = chunk.owner};
    if (party != nullptr && std::holds_alternative<FixedTree>(party->tree)) {
      order.entry = parties.entry_to(*party, chunk.owner);
    }
    const std::vector<int> reached = party != nullptr ? reached_by_owner(*party, order) : std::vector{partner};
    for (const Part& part : parts) {
      for (const int rank : reached) for_owner.shards[part.share].holders.push_back({rank, part.piece});
      order.piece = part.piece;
      order.span = chunk.spans[chunk.shares[part.share].span];
      if (party != nullptr) {
        party->orders.push_back(order);
      } else if (partner != chunk.owner) {
        orders[partner].as_holder.push_back(order);
      }
      order.continues = true;
    }
  }
  for (TwinShard& shard : for_owner.shards) std::ranges::sort(shard.holders);
  for (const Span& span : chunk.spans) {
    if (rules.checksums_of) std::ranges::copy(rules.checksums_of(span), std::back_inserter(for_owner.checksums));
  }
  orders[chunk.owner].as_owner.push_back(std::move(for_owner));
}

}  // namespace meshckpt::internal
