#include "plan/rounds.hpp"

#include <algorithm>

#include "geometry/shape.hpp"
#include "plan/parties.hpp"
#include "plan/planner.hpp"

namespace meshckpt::internal {
namespace {

/// Appends the fragments that `region` has in `span`. Owner and holder both call this, and so agree on their order.
std::int64_t append_fragments(const Plan& plan, const Span& span, std::int64_t span_offset, const Region& region,
                              std::uint32_t piece, std::vector<Fragment>& fragments) {
  const PlanTensor& tensor = plan.tensors[span.tensor];
  const std::int64_t width = tensor.element_bytes();
  std::int64_t total = 0;
  const auto append = [&](const Region& common) {
    const std::int64_t bytes = common.size() * width;
    const std::int64_t chunk_offset = span_offset + first_flat_index(common, tensor.shape) * width - span.begin;
    fragments.push_back({span.tensor, common, bytes, chunk_offset, piece, 0});
    total += bytes;
  };
  if (span.bytes() == tensor.bytes()) {
    append(region);
    return total;
  }
  for (const Box& box : boxes_of_flat_range(tensor.shape, span.begin / width, span.end / width)) {
    if (const std::optional<Region> common = intersect(region, box)) append(*common);
  }
  return total;
}

void own_chunk(const Plan& plan, const OwnerOrder& order, int rank, Round& round) {
  round.spans = order.spans;
  round.checksums = order.checksums;
  round.copied_by = order.copied_by;
  round.is_copy = order.is_copy;
  // For each shard: its span, and where that starts in the chunk.
  std::vector<std::pair<const Span*, std::int64_t>> places;
  for (const Span& span : order.spans) {
    while (places.size() < order.shards.size() && order.shards[places.size()].tensor == span.tensor) {
      places.emplace_back(&span, round.chunk_bytes);
    }
    round.chunk_bytes += span.bytes();
  }
  const auto append = [&](std::size_t shard, std::uint32_t piece, std::vector<Fragment>& fragments) {
    return append_fragments(plan, *places[shard].first, places[shard].second, order.shards[shard].region, piece,
                            fragments);
  };

  std::map<int, std::vector<std::size_t>> shards_by_peer;
  for (std::size_t shard = 0; shard < order.shards.size(); ++shard) {
    for (const Holder& holder : order.shards[shard].holders) {
      if (holder.rank == rank) {
        append(shard, holder.piece, round.own);
      } else {
        shards_by_peer[holder.rank].push_back(shard);
      }
    }
  }
  std::map<std::vector<std::size_t>, std::uint32_t> first_links;
  for (const auto& [peer, shards] : shards_by_peer) {
    const auto [first, is_new] = first_links.emplace(shards, static_cast<std::uint32_t>(round.holders.size()));
    Link& link = round.holders.emplace_back();
    link.peer = peer;
    if (is_new) {
      for (const std::size_t shard : shards) link.bytes += append(shard, 0, link.fragments);
    } else {
      link.same_as = first->second;
      link.bytes = round.holders[first->second].bytes;
    }
  }
}

/// How the messages for a party reach one of its ranks. It builds each kind of tree when it first needs it.
class PartyRoutes {
 public:
  PartyRoutes(const std::vector<RankRun>& party, std::span<const int> nodes) : party_(party), nodes_(nodes) {}

  [[nodiscard]] TwinRoute route_to(int twin, const HolderOrder& order) {
    if (order.entry >= 0) {
      if (!fixed_) fixed_.emplace(ranks_in(party_), nodes_);
      return fixed_->route_to(twin, order.owner, order.entry);
    }
    if (!turning_) turning_.emplace(ranks_in(party_), nodes_);
    return turning_->route_to(twin, order.owner, order.turn());
  }

 private:
  const std::vector<RankRun>& party_;
  std::span<const int> nodes_;
  std::optional<TwinTree> turning_;
  std::optional<FixedTree> fixed_;
};

/// `routes` are those of the rank's party, if it is in one.
void join_chunk(const Plan& plan, const HolderOrder& order, PartyRoutes* routes, const HeldRegions& held, int rank,
                Round& round) {
  if (!order.continues) {
    TwinRoute route = routes != nullptr ? routes->route_to(rank, order) : TwinRoute{.from = order.owner};
    round.owners.push_back({.peer = route.from, .hops = route.hops, .relays = std::move(route.relays)});
  }
  Link& link = round.owners.back();
  link.bytes +=
      append_fragments(plan, order.span, 0, held[order.span.tensor][order.piece], order.piece, link.fragments);
}

}  // namespace

std::map<int, std::vector<Holding>> holdings_by_planner(const Plan& plan, const HeldRegions& held, int rank,
                                                        int ranks) {
  std::map<int, std::vector<Holding>> holdings;
  for (std::uint32_t unit = 0; unit < plan.units.size(); ++unit) {
    const int planner = planning_rank(unit, plan.units.size(), ranks);
    const std::vector<std::uint32_t>& tensors = plan.units[unit].tensors;
    for (std::uint32_t place = 0; place < tensors.size(); ++place) {
      const std::vector<Region>& regions = held[tensors[place]];
      for (std::uint32_t piece = 0; piece < regions.size(); ++piece) {
        holdings[planner].push_back({unit, place, regions[piece], {rank, piece}});
      }
    }
  }
  return holdings;
}

void build_rounds(Plan& plan, const std::vector<Orders>& orders, const HeldRegions& held, int rank,
                  std::span<const int> nodes) {
  std::map<std::pair<std::uint32_t, std::uint32_t>, Round> rounds;
  std::map<std::vector<RankRun>, PartyRoutes> by_party;
  const auto join = [&](const std::vector<HolderOrder>& list, PartyRoutes* routes) {
    for (const HolderOrder& order : list) {
      if (order.owner != rank) join_chunk(plan, order, routes, held, rank, rounds[{order.unit, order.round}]);
    }
  };
  for (const Orders& batch : orders) {
    for (const OwnerOrder& order : batch.as_owner) own_chunk(plan, order, rank, rounds[{order.unit, order.round}]);
    join(batch.as_holder, nullptr);
    for (const auto& [party, list] : batch.as_party) {
      join(list, &by_party.try_emplace(party, party, nodes).first->second);
    }
    plan.twin_checks.insert(plan.twin_checks.end(), batch.twin_checks.begin(), batch.twin_checks.end());
  }
  plan.rounds.reserve(rounds.size());
  for (auto& [key, built] : rounds) {
    Round& round = plan.rounds.emplace_back(std::move(built));
    std::tie(round.unit, round.number) = key;
    for (Fragment& fragment : round.own) fragment.id = plan.held_fragments++;
    for (Link& link : round.owners) {
      for (Fragment& fragment : link.fragments) fragment.id = plan.held_fragments++;
    }
  }
}

void sort_by_position(Plan& plan) {
  std::ranges::stable_sort(plan.rounds, {}, [&](const Round& round) { return plan.position_of(round); });
}

void stagger_files(const Plan& plan, std::span<const Round*> rounds, std::size_t writer) {
  std::vector<const Round*> free;
  std::vector<std::ptrdiff_t> file_starts;
  for (const Round* round : rounds) {
    if (round->has_links()) continue;
    if (free.empty() || plan.units[round->unit].file != plan.units[free.back()->unit].file) {
      file_starts.push_back(std::ssize(free));
    }
    free.push_back(round);
  }
  if (free.empty()) return;
  std::rotate(free.begin(), free.begin() + file_starts[writer % file_starts.size()], free.end());
  auto next = free.begin();
  for (const Round*& round : rounds) {
    if (!round->has_links()) round = *next++;
  }
}

}  // namespace meshckpt::internal
