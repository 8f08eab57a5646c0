#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/orders.hpp"
#include "plan/planner.hpp"

namespace meshckpt::internal {

/// The part of a shard that lies in a chunk.
struct Share {
  const TwinShard* shard = nullptr;
  /// A position in `Chunk::spans`.
  std::uint32_t span = 0;
  std::int64_t bytes = 0;
};

struct Chunk {
  std::vector<Span> spans;
  /// In the order of the spans.
  std::vector<Share> shares;
  /// The holder that was chosen, whose replica group supplies the chunk in a save.
  int chosen = 0;
  /// The same rank, or its delegate.
  int owner = 0;
  /// As in `Round`.
  std::vector<int> copied_by = {};
  bool is_copy = false;
};

/// Cuts a unit into chunks, leaving out blocks that no shard touches, and gives each to a rank that holds most of it
/// already, with loads balanced. `shards` are in the order of the unit's tensors, and must outlive the chunks.
[[nodiscard]] std::vector<Chunk> cut_chunks(const Plan& plan, const Unit& unit, std::span<const TwinShard> shards,
                                            const PlanRules& rules);

}  // namespace meshckpt::internal
