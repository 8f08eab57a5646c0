#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "plan/chunks.hpp"
#include "plan/parties.hpp"

namespace meshckpt::internal {

/// For each share of a chunk, the holders that exchange it with the owner. A speaker stands for its party.
using Partners = std::vector<std::span<const Holder>>;

/// Tells the owner of a chunk and its partners what to do in `round`.
void order_chunk(std::uint32_t unit, std::uint32_t round, const Chunk& chunk, const Partners& partners,
                 const PlanRules& rules, Parties& parties, std::map<int, Orders>& orders);

}  // namespace meshckpt::internal
