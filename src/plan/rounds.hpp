#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "plan/orders.hpp"
#include "plan/plan.hpp"

namespace meshckpt::internal {

/// The regions of one rank's pieces, by tensor. None is empty.
using HeldRegions = std::vector<std::vector<Region>>;

/// What `rank` must tell each planning rank.
[[nodiscard]] std::map<int, std::vector<Holding>> holdings_by_planner(const Plan& plan, const HeldRegions& held,
                                                                      int rank, int ranks);

/// Turns the orders that `rank` got from all planning ranks into the rounds of `plan`. `nodes` are the planners'.
void build_rounds(Plan& plan, const std::vector<Orders>& orders, const HeldRegions& held, int rank,
                  std::span<const int> nodes);

/// For a save. Rounds at one position keep their order.
void sort_by_position(Plan& plan);

/// Has the n-th writer of some files start in the n-th of them, since many file systems let one process at a time write
/// to a file. Rounds that link ranks stay where they are. Not for the collective writer, whose ranks go together.
void stagger_files(const Plan& plan, std::span<const Round*> rounds, std::size_t writer);

}  // namespace meshckpt::internal
