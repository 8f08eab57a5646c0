#pragma once

#include "comm/channel.hpp"
#include "exchange/transport/held_memory.hpp"
#include "plan/planner.hpp"

namespace meshckpt::internal {

/// Collective. Given a plan with its tensors and units, equal on all ranks, adds this rank's rounds.
void plan_rounds(Channel& channel, Plan& plan, const PiecesByTensor& pieces, const PlanRules& rules);

}  // namespace meshckpt::internal
