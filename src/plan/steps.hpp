#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "plan/orders.hpp"
#include "plan/plan.hpp"

namespace meshckpt::internal {

/// The regions of one rank's pieces, by tensor. None is empty.
using HeldRegions = std::vector<std::vector<Region>>;

/// What `rank` must tell each planning rank.
[[nodiscard]] std::map<int, std::vector<Holding>> holdings_by_planner(const Plan& plan, const HeldRegions& held,
                                                                      int rank, int ranks);

/// Turns the orders that `rank` got from all planning ranks into the steps of `plan`.
void build_steps(Plan& plan, const std::vector<Orders>& orders, const HeldRegions& held, int rank);

/// Gives this rank a step, idle if need be, in every round of the units that `takes_part` accepts.
/// A collective write needs its idle ranks too.
void add_idle_steps(Plan& plan, const std::function<bool(const Unit&)>& takes_part);

}  // namespace meshckpt::internal
