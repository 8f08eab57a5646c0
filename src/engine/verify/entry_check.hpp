#pragma once

#include <functional>
#include <string_view>

#include "comm/team.hpp"
#include "engine/verify/damage_log.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

using IsWanted = std::function<bool(std::string_view name)>;

/// Local. This rank's share of reading what a restore would: the tensors that `is_wanted` picks, or all if it is empty,
/// and all values, per-rank state and feeds.
void check_entries(const Inventory& inventory, const IsWanted& is_wanted, const ProgressCallback& progress, Team& team,
                   DamageLog& log);

}  // namespace meshckpt::internal
