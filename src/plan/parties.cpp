#include "plan/parties.hpp"

#include <algorithm>
#include <utility>

namespace meshckpt::internal {
namespace {

constexpr std::size_t ranks_per_messenger = 32;

/// The ranks that have the same messenger as the one at `position`.
std::span<const int> circle_around(std::size_t position, std::span<const int> ranks) {
  const std::size_t first = position / ranks_per_messenger * ranks_per_messenger;
  return ranks.subspan(first, std::min(ranks_per_messenger, ranks.size() - first));
}

std::vector<RankRun> runs_of(std::span<const int> ranks) {
  std::vector<RankRun> runs;
  for (const int rank : ranks) {
    if (!runs.empty() && runs.back().count == 1) runs.back().step = rank - runs.back().first;
    if (runs.empty() || rank != runs.back().first + runs.back().count * runs.back().step) runs.push_back({rank, 1, 0});
    ++runs.back().count;
  }
  return runs;
}

}  // namespace

Parties::Parties(std::span<const std::vector<TwinShard>> groups, std::span<const int> nodes, bool with_fixed_trees) {
  // Shards by their numbers, each with the rank's piece.
  using Wants = std::vector<std::pair<std::size_t, std::uint32_t>>;
  std::vector<const TwinShard*> shards;
  std::map<int, Wants> by_rank;
  for (const std::vector<TwinShard>& group : groups) {
    for (const TwinShard& shard : group) {
      for (const Holder& holder : shard.holders) by_rank[holder.rank].emplace_back(shards.size(), holder.piece);
      shards.push_back(&shard);
    }
  }
  std::map<Wants, std::vector<int>> by_wants;
  for (auto& [rank, wants] : by_rank) by_wants[std::move(wants)].push_back(rank);
  for (const auto& [wants, ranks] : by_wants) {
    for (const auto& [shard, piece] : wants) speakers_[shards[shard]].push_back({ranks.front(), piece});
    if (ranks.size() == 1) continue;
    if (with_fixed_trees) {
      by_speaker_.emplace(ranks.front(), Party{ranks, FixedTree(ranks, nodes)});
      for (std::size_t place = 0; place < ranks.size(); ++place) places_[ranks[place]] = place;
    } else {
      by_speaker_.emplace(ranks.front(), Party{ranks, TwinTree(ranks, nodes)});
    }
  }
  for (auto& [shard, speakers] : speakers_) std::sort(speakers.begin(), speakers.end());
}

Party* Parties::party_of(int speaker) {
  const auto found = by_speaker_.find(speaker);
  return found == by_speaker_.end() ? nullptr : &found->second;
}

int Parties::entry_to(const Party& party, int owner) const {
  const auto found = places_.find(owner);
  return party.ranks[(found != places_.end() ? found->second : owner) % party.ranks.size()];
}

void Parties::hand_over(std::uint32_t unit, std::map<int, Orders>& orders) const {
  for (const auto& [speaker, party] : by_speaker_) {
    const PartyOrders for_all{runs_of(party.ranks), party.orders};
    for (std::size_t first = 0; first < party.ranks.size(); first += ranks_per_messenger) {
      const std::span<const int> circle = circle_around(first, party.ranks);
      orders[circle[unit % circle.size()]].as_party.push_back(for_all);
    }
  }
}

std::vector<int> ranks_in(const std::vector<RankRun>& party) {
  std::vector<int> ranks;
  for (const RankRun& run : party) {
    for (int i = 0; i < run.count; ++i) ranks.push_back(run.first + i * run.step);
  }
  return ranks;
}

std::vector<int> told_by(int messenger, const PartyOrders& orders) {
  const std::vector<int> ranks = ranks_in(orders.party);
  const std::span<const int> circle = circle_around(std::ranges::lower_bound(ranks, messenger) - ranks.begin(), ranks);
  std::vector<int> others(circle.begin(), circle.end());
  std::erase(others, messenger);
  return others;
}

}  // namespace meshckpt::internal
