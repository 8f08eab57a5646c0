#include "plan/steps.hpp"

#include <algorithm>

#include "geometry/shape.hpp"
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

void own_chunk(const Plan& plan, const OwnerOrder& order, int rank, Step& step) {
  step.spans = order.spans;
  // For each shard: its span, and where that starts in the chunk.
  std::vector<std::pair<const Span*, std::int64_t>> places;
  for (const Span& span : order.spans) {
    while (places.size() < order.shards.size() && order.shards[places.size()].tensor == span.tensor) {
      places.emplace_back(&span, step.chunk_bytes);
    }
    step.chunk_bytes += span.bytes();
  }
  const auto append = [&](std::size_t shard, std::uint32_t piece, std::vector<Fragment>& fragments) {
    return append_fragments(plan, *places[shard].first, places[shard].second, order.shards[shard].region, piece,
                            fragments);
  };

  std::map<int, std::vector<std::size_t>> shards_by_peer;
  for (std::size_t shard = 0; shard < order.shards.size(); ++shard) {
    for (const Holder& holder : order.shards[shard].holders) {
      if (holder.rank == rank) {
        append(shard, holder.piece, step.own);
      } else {
        shards_by_peer[holder.rank].push_back(shard);
      }
    }
  }
  std::map<std::vector<std::size_t>, std::uint32_t> first_links;
  for (const auto& [peer, shards] : shards_by_peer) {
    const auto [first, is_new] = first_links.emplace(shards, static_cast<std::uint32_t>(step.holders.size()));
    Link& link = step.holders.emplace_back();
    link.peer = peer;
    if (is_new) {
      for (const std::size_t shard : shards) link.bytes += append(shard, 0, link.fragments);
    } else {
      link.same_as = first->second;
      link.bytes = step.holders[first->second].bytes;
    }
  }
}

/// A planner sends the orders for one chunk together.
void join_chunk(const Plan& plan, const HolderOrder& order, const HeldRegions& held, Step& step) {
  if (step.owners.empty() || step.owners.back().peer != order.owner) step.owners.emplace_back().peer = order.owner;
  Link& link = step.owners.back();
  link.bytes +=
      append_fragments(plan, order.span, 0, held[order.span.tensor][order.piece], order.piece, link.fragments);
}

using StepsByRound = std::map<std::pair<std::uint32_t, std::uint32_t>, Step>;

void take_steps(Plan& plan, StepsByRound steps) {
  plan.steps.clear();
  plan.steps.reserve(steps.size());
  for (auto& [key, step] : steps) {
    std::tie(step.unit, step.round) = key;
    plan.steps.push_back(std::move(step));
  }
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

void build_steps(Plan& plan, const std::vector<Orders>& orders, const HeldRegions& held, int rank) {
  StepsByRound steps;
  for (const Orders& batch : orders) {
    for (const OwnerOrder& order : batch.as_owner) own_chunk(plan, order, rank, steps[{order.unit, order.round}]);
    for (const HolderOrder& order : batch.as_holder) join_chunk(plan, order, held, steps[{order.unit, order.round}]);
    plan.twin_checks.insert(plan.twin_checks.end(), batch.twin_checks.begin(), batch.twin_checks.end());
  }
  take_steps(plan, std::move(steps));
  for (Step& step : plan.steps) {
    for (Fragment& fragment : step.own) fragment.id = plan.held_fragments++;
    for (Link& link : step.owners) {
      for (Fragment& fragment : link.fragments) fragment.id = plan.held_fragments++;
    }
  }
}

void add_idle_steps(Plan& plan, const std::function<bool(const Unit&)>& takes_part) {
  StepsByRound steps;
  for (Step& step : plan.steps) {
    const std::pair key(step.unit, step.round);
    steps.emplace(key, std::move(step));
  }
  for (std::uint32_t unit = 0; unit < plan.units.size(); ++unit) {
    if (!takes_part(plan.units[unit])) continue;
    for (std::uint32_t round = 0; round < plan.rounds[unit]; ++round) steps.try_emplace({unit, round});
  }
  take_steps(plan, std::move(steps));
}

void stagger_files(const Plan& plan, std::span<const Step*> steps, std::size_t writer) {
  std::vector<const Step*> free;
  std::vector<std::ptrdiff_t> file_starts;
  for (const Step* step : steps) {
    if (step->has_links()) continue;
    if (free.empty() || plan.units[step->unit].file != plan.units[free.back()->unit].file) {
      file_starts.push_back(std::ssize(free));
    }
    free.push_back(step);
  }
  if (free.empty()) return;
  std::rotate(free.begin(), free.begin() + file_starts[writer % file_starts.size()], free.end());
  auto next = free.begin();
  for (const Step*& step : steps) {
    if (!step->has_links()) step = *next++;
  }
}

}  // namespace meshckpt::internal
