#pragma once

#include "comm/team.hpp"
#include "engine/verify/damage_log.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

/// Local. This rank's share of checking all in a checkpoint's files that is not a tensor or a blob: that HDF5 finds
/// each tensor where and as the index has it, that each envelope's checksums match, and that all other bytes are zero.
void check_containers(const Inventory& inventory, Team& team, DamageLog& log);

}  // namespace meshckpt::internal
