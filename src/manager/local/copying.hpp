#pragma once

#include <cstddef>

#include "comm/channel.hpp"
#include "manager/local/local_plan.hpp"
#include "meshckpt/report.hpp"

namespace meshckpt::internal {

/// Collective. For a slot that has the chunks which its rank gathers: hashes those, and gives every chunk and this
/// rank's `notes` their copies. A twin's copy is replaced if its checksums are not the owner's. Returns what the slot
/// then holds.
[[nodiscard]] LocalRecord make_copies(Channel& channel, const LocalPlan& local, std::byte* slot, StepNotes notes,
                                      Report& report);

}  // namespace meshckpt::internal
