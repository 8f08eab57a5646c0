#include "plan/copies.hpp"

#include <algorithm>
#include <map>
#include <unordered_map>

namespace meshckpt::internal {
namespace {

bool is_holder(const TwinShard& shard, int rank) {
  return std::ranges::binary_search(shard.holders, rank, {}, &Holder::rank);
}

std::int64_t bytes_held(const Chunk& chunk, int rank) {
  std::int64_t bytes = 0;
  for (const Share& share : chunk.shares) bytes += is_holder(*share.shard, rank) ? share.bytes : 0;
  return bytes;
}

std::vector<int> twins_on_other_hosts(const Chunk& chunk, const HostRing& ring, int count) {
  const auto weight = [&](const Share& share) { return is_holder(*share.shard, chunk.owner) ? share.bytes : 0; };
  const TwinShard& shard = *std::ranges::max(chunk.shares, {}, weight).shard;
  std::vector<int> twins;
  const auto consider = [&](int rank) {
    const auto shares_its_host = [&](int other) { return ring.host_of(other) == ring.host_of(rank); };
    if (!shares_its_host(chunk.owner) && std::ranges::none_of(twins, shares_its_host)) twins.push_back(rank);
  };
  // Partners first, or all ranks of a host would turn to the first rank of the next.
  for (int distance = 1; distance <= count; ++distance) {
    if (const int partner = ring.partner(chunk.owner, distance); is_holder(shard, partner)) consider(partner);
  }
  const std::vector<Holder>& holders = shard.holders;
  const std::size_t start = std::ranges::lower_bound(holders, chunk.owner, {}, &Holder::rank) - holders.begin();
  for (std::size_t i = 1; i < holders.size() && std::ssize(twins) < count; ++i) {
    consider(holders[(start + i) % holders.size()].rank);
  }
  return twins;
}

}  // namespace

HostRing::HostRing(std::span<const int> nodes) {
  std::map<int, int> host_of_node;
  for (int rank = 0; rank < std::ssize(nodes); ++rank) {
    const auto [entry, is_new] = host_of_node.emplace(nodes[rank], hosts());
    if (is_new) members_.emplace_back();
    std::vector<int>& members = members_[entry->second];
    places_.push_back({entry->second, members.size()});
    members.push_back(rank);
  }
}

int HostRing::partner(int rank, int distance) const {
  const std::vector<int>& members = members_[(host_of(rank) + distance) % hosts()];
  return members[places_[rank].on_host % members.size()];
}

std::vector<int> HostRing::partners_needed(int owner, std::span<const int> twins, int copies) const {
  std::vector<int> partners;
  for (int distance = 1; distance < hosts() && 1 + std::ssize(twins) + std::ssize(partners) < copies; ++distance) {
    const int rank = partner(owner, distance);
    if (std::ranges::none_of(twins, [&](int twin) { return host_of(twin) == host_of(rank); })) partners.push_back(rank);
  }
  return partners;
}

void add_twin_copies(std::vector<Chunk>& chunks, const HostRing& ring, int copies) {
  std::vector<Chunk> added;
  for (Chunk& chunk : chunks) {
    chunk.copied_by = twins_on_other_hosts(chunk, ring, std::min(copies, ring.hosts()) - 1);
    for (const int twin : chunk.copied_by) added.push_back({chunk.spans, chunk.shares, twin, twin, {}, true});
  }
  std::ranges::move(added, std::back_inserter(chunks));
}

void give_to_readers(std::vector<Chunk>& chunks, const Unit& unit, const PlanRules& rules) {
  std::unordered_map<int, std::int64_t> load;
  // Among equals each unit starts at another reader, as the owners do.
  std::int64_t turn = unit.bytes_before / rules.chunk_bytes;
  for (Chunk& chunk : chunks) {
    const Span& first = chunk.spans.front();
    const std::span<const int> readers = rules.readers_at(first.tensor, first.begin);
    const auto cost = [&](int rank) { return std::pair(-bytes_held(chunk, rank), load[rank]); };
    for (std::int64_t i = 0; i < std::ssize(readers); ++i) {
      const int reader = readers[(turn + i) % std::ssize(readers)];
      if (i == 0 || cost(reader) < cost(chunk.owner)) chunk.owner = reader;
    }
    for (const Span& span : chunk.spans) load[chunk.owner] += span.bytes();
    ++turn;
  }
}

}  // namespace meshckpt::internal
