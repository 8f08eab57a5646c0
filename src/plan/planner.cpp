#include "plan/planner.hpp"

#include <algorithm>
#include <unordered_map>

#include "base/errors.hpp"
#include "geometry/coverage.hpp"
#include "geometry/shape.hpp"
#include "plan/chunk_orders.hpp"
#include "plan/chunks.hpp"
#include "plan/copies.hpp"
#include "plan/parties.hpp"

namespace meshckpt::internal {
namespace {

/// In the order of the unit's tensors.
std::vector<TwinShard> group_twins(const Unit& unit, std::vector<Holding> holdings) {
  std::vector<Holding*> sorted;
  sorted.reserve(holdings.size());
  for (Holding& holding : holdings) sorted.push_back(&holding);
  std::stable_sort(sorted.begin(), sorted.end(), [](const Holding* a, const Holding* b) {
    return std::tie(a->place, a->region, a->holder) < std::tie(b->place, b->region, b->holder);
  });
  std::vector<TwinShard> shards;
  for (Holding* holding : sorted) {
    const std::uint32_t tensor = unit.tensors[holding->place];
    if (shards.empty() || shards.back().tensor != tensor || shards.back().region != holding->region) {
      shards.push_back({tensor, std::move(holding->region), {}});
    }
    shards.back().holders.push_back(holding->holder);
  }
  return shards;
}

void check_tiling(const PlanTensor& tensor, std::span<const TwinShard> shards) {
  std::vector<Box> boxes;
  for (const TwinShard& shard : shards) boxes.push_back(shard.region.box());
  if (const auto overlap = find_overlap(boxes)) {
    const auto [a, b] = std::minmax(overlap->first, overlap->second);
    fail_on(tensor.name, ErrorCode::invalid_argument,
            "pieces overlap: rank {} holds {} and rank {} holds {}, but pieces must be equal or apart",
            shards[a].holders.front().rank, to_string(boxes[a]), shards[b].holders.front().rank, to_string(boxes[b]));
  }
  if (const auto hole = find_hole(tensor.shape, boxes)) {
    fail_on(tensor.name, ErrorCode::invalid_argument, "it has a hole: no rank holds {} of {}", to_string(*hole),
            format_shape(tensor.shape));
  }
}

void check_tilings(const Plan& plan, const Unit& unit, std::span<const TwinShard> shards) {
  for (const std::uint32_t tensor : unit.tensors) {
    const auto end = std::find_if(shards.begin(), shards.end(), [&](const TwinShard& s) { return s.tensor != tensor; });
    check_tiling(plan.tensors[tensor], {shards.begin(), end});
    shards = {end, shards.end()};
  }
}

void order_twin_checks(std::span<const TwinShard> shards, std::map<int, Orders>& orders) {
  for (const TwinShard& shard : shards) {
    if (shard.holders.size() < 2) continue;
    Holder earlier{.rank = -1};
    for (const Holder& holder : shard.holders) {
      orders[holder.rank].twin_checks.push_back({shard.tensor, holder.piece, earlier.rank, earlier.piece});
      earlier = holder;
    }
  }
}

/// The n-th rank of every shard makes up a tensor's n-th replica group.
std::vector<std::vector<TwinShard>> split_by_group(const std::vector<TwinShard>& shards,
                                                   std::span<const int> group_of_rank) {
  std::vector<std::vector<TwinShard>> groups;
  for (const TwinShard& shard : shards) {
    std::size_t twin = 0;
    for (std::size_t i = 0; i < shard.holders.size(); ++i) {
      const Holder& holder = shard.holders[i];
      if (i > 0 && holder.rank != shard.holders[i - 1].rank) ++twin;
      const std::size_t number = group_of_rank.empty() ? twin : group_of_rank[holder.rank];
      if (groups.size() <= number) groups.resize(number + 1);
      std::vector<TwinShard>& group = groups[number];
      if (group.empty() || group.back().tensor != shard.tensor || group.back().region != shard.region) {
        group.push_back({shard.tensor, shard.region, {}});
      }
      group.back().holders.push_back(holder);
    }
  }
  return groups;
}

std::optional<std::size_t> twin_number(const TwinShard& shard, int rank) {
  const auto found = std::lower_bound(shard.holders.begin(), shard.holders.end(), Holder{rank, 0});
  if (found == shard.holders.end() || found->rank != rank) return std::nullopt;
  return found - shard.holders.begin();
}

Partners receivers_of(const Chunk& chunk, const Parties& parties) {
  Partners partners;
  for (const Share& share : chunk.shares) partners.push_back(parties.speakers_of(*share.shard));
  return partners;
}

/// One twin of each shard.
Partners suppliers_of(const Chunk& chunk, bool from_first_group) {
  std::vector<std::size_t> group_of_span(chunk.spans.size());
  for (const Share& share : chunk.shares) {
    if (const auto twin = twin_number(*share.shard, chunk.chosen)) group_of_span[share.span] = *twin;
  }
  Partners partners;
  for (const Share& share : chunk.shares) {
    const std::span<const Holder> twins = share.shard->holders;
    const std::size_t twin = twin_number(*share.shard, chunk.chosen).value_or(group_of_span[share.span]);
    partners.push_back(twins.subspan(from_first_group ? 0 : twin % twins.size(), 1));
  }
  return partners;
}

/// Puts each chunk in the earliest round in which its owner is free and its partners have room.
class RoundScheduler {
 public:
  explicit RoundScheduler(std::int64_t budget) : budget_(budget) {}

  std::uint32_t place(const Chunk& chunk, const Partners& partners, bool owner_is_speaker) {
    const int owner = chunk.owner;
    std::map<int, std::int64_t> partner_bytes;
    for (std::size_t i = 0; i < partners.size(); ++i) {
      for (const Holder& holder : partners[i]) {
        if (holder.rank != owner || owner_is_speaker) partner_bytes[holder.rank] += chunk.shares[i].bytes;
      }
    }
    std::uint32_t round = ranks_[owner].round + (ranks_[owner].owns ? 1 : 0);
    for (const auto& [rank, bytes] : partner_bytes) {
      const Load& load = ranks_[rank];
      round = std::max(round, load.round + (load.bytes > 0 && load.bytes + bytes > budget_ ? 1 : 0));
    }
    in_round(owner, round).owns = true;
    for (const auto& [rank, bytes] : partner_bytes) in_round(rank, round).bytes += bytes;
    return round;
  }

 private:
  struct Load {
    std::uint32_t round = 0;
    bool owns = false;
    std::int64_t bytes = 0;
  };

  Load& in_round(int rank, std::uint32_t round) {
    Load& load = ranks_[rank];
    if (load.round != round) load = {.round = round};
    return load;
  }

  std::int64_t budget_;
  std::unordered_map<int, Load> ranks_;
};

/// Every owner's first chunk, then every owner's second, so that owners work side by side.
std::vector<const Chunk*> interleave(const std::vector<Chunk>& chunks) {
  std::unordered_map<int, std::size_t> owned;
  std::vector<std::pair<std::size_t, const Chunk*>> numbered;
  numbered.reserve(chunks.size());
  for (const Chunk& chunk : chunks) numbered.emplace_back(owned[chunk.owner]++, &chunk);
  std::sort(numbered.begin(), numbered.end());
  std::vector<const Chunk*> order;
  order.reserve(chunks.size());
  for (const auto& [number, chunk] : numbered) order.push_back(chunk);
  return order;
}

}  // namespace

int planning_rank(std::size_t unit, std::size_t units, int ranks) noexcept {
  // With few units, leave gaps, so that they do not all land on the first nodes.
  return static_cast<int>(unit * std::max<std::size_t>(ranks / units, 1) % ranks);
}

std::int64_t plan_unit(const Plan& plan, std::uint32_t unit, std::vector<Holding> holdings, const PlanRules& rules,
                       std::map<int, Orders>& orders) {
  const Unit& planned = plan.units[unit];
  // A run of tiny tensors has one owner, and so comes from one group anyway.
  const bool from_first_group = !planned.packed && rules.false_replicas != nullptr &&
                                rules.false_replicas->contains(plan.tensors[planned.tensors.front()].name);
  std::vector<std::vector<TwinShard>> groups;
  groups.push_back(group_twins(planned, std::move(holdings)));
  if (rules.direction == Direction::gather) {
    check_tilings(plan, planned, groups.front());
    order_twin_checks(groups.front(), orders);
  }
  if (rules.plan_per_group) groups = split_by_group(groups.front(), rules.group_of_rank);

  std::vector<Chunk> chunks;
  for (const std::vector<TwinShard>& shards : groups) {
    for (Chunk& chunk : cut_chunks(plan, planned, shards, rules)) chunks.push_back(std::move(chunk));
  }
  if (rules.ring != nullptr) add_twin_copies(chunks, *rules.ring, rules.copies);
  if (rules.readers_at) give_to_readers(chunks, planned, rules);
  const bool is_save = rules.direction == Direction::gather;
  Parties parties = is_save ? Parties() : Parties(groups, rules.nodes, rules.may_use_nccl && planned.on_device);
  RoundScheduler scheduler(chunks_in_flight * rules.chunk_bytes);
  std::int64_t rounds = 0;
  for (const Chunk* chunk : interleave(chunks)) {
    const Partners partners = is_save ? suppliers_of(*chunk, from_first_group) : receivers_of(*chunk, parties);
    const std::uint32_t round = scheduler.place(*chunk, partners, parties.party_of(chunk->owner) != nullptr);
    order_chunk(unit, round, *chunk, partners, rules, parties, orders);
    rounds = std::max<std::int64_t>(rounds, round + 1);
  }
  parties.hand_over(unit, orders);
  return rounds;
}

}  // namespace meshckpt::internal
