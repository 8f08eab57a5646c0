#pragma once

#include "engine/restore/restore_work.hpp"

namespace meshckpt::internal {

/// Collective. Compares the ranks' states with a source, and reads their values. It changes none of the caller's
/// memory. If they do not fit, it throws `mismatch` with all differences of all ranks.
[[nodiscard]] RestoreWork match_state(MeshContext& mesh, const Listing& listing, const StateEntries& state,
                                      const RestoreOptions& options);

}  // namespace meshckpt::internal
