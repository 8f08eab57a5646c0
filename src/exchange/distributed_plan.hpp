#pragma once

#include "comm/channel.hpp"
#include "plan/planner.hpp"
#include "plan/rounds.hpp"

namespace meshckpt::internal {

/// Collective. Given a plan with its tensors and units, equal on all ranks, adds this rank's rounds.
void plan_rounds(Channel& channel, Plan& plan, const HeldRegions& held, const PlanRules& rules);

}  // namespace meshckpt::internal
