#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "plan/orders.hpp"
#include "plan/plan.hpp"

namespace meshckpt::internal {

class HostRing;

enum class Direction {
  gather,   ///< A save: the owner takes each part of a chunk from one twin, in its own replica group.
  scatter,  ///< A restore: each part goes from the owner to all who want it.
};

/// In one round, a rank's messages with other owners add up to this many chunks at most, which bounds its buffers.
inline constexpr std::int64_t chunks_in_flight = 4;

struct PlanRules {
  Direction direction = Direction::gather;
  /// Chunks begin at multiples of this within a tensor. It is a whole number of blocks.
  std::int64_t granule_bytes = 0;
  /// The most in one chunk, unless a granule is larger.
  std::int64_t chunk_bytes = 0;
  /// If set, for a unit: by rank, who owns chunks in that rank's place.
  std::function<std::span<const int>(const Unit&)> delegates = {};
  /// Saves: the tensors that are taken from one replica group, since their twins differ.
  const std::set<std::string>* false_replicas = nullptr;
  /// Local saves: twins on other hosts of the ring gather a chunk too, until so many ranks have it.
  const HostRing* ring = nullptr;
  int copies = 1;
  /// Restores: every replica group owns a copy of each block. By rank, its group; if empty, a tensor's own groups.
  bool plan_per_group = false;
  std::vector<int> group_of_rank = {};
  /// Restores: by rank, its host. Twins pass messages on.
  std::span<const int> nodes = {};
  /// Restores: whether NCCL may carry the units on devices, whose twins must then have few peers.
  bool may_use_nccl = false;
  /// Restores: if set, the checksums of a span's blocks, for the units that this rank plans.
  std::function<std::span<const std::uint64_t>(const Span&)> checksums_of = {};
  /// Restores: if set, the ranks that can read the block at this byte of a tensor, or none if all can. Blocks with the
  /// same readers give the same span. Those of a run of tiny tensors all have the same.
  std::function<std::span<const int>(std::uint32_t tensor, std::int64_t byte)> readers_at = {};
};

[[nodiscard]] int planning_rank(std::size_t unit, std::size_t units, int ranks) noexcept;

/// Plans one unit from all ranks' holdings of it, and adds to the ranks' orders. Returns the number of rounds.
/// In a save, a hole or a partial overlap throws.
std::int64_t plan_unit(const Plan& plan, std::uint32_t unit, std::vector<Holding> holdings, const PlanRules& rules,
                       std::map<int, Orders>& orders);

}  // namespace meshckpt::internal
