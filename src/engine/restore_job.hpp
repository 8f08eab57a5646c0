#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "comm/channel.hpp"
#include "meshckpt/restore.hpp"
#include "storage/inventory.hpp"

namespace meshckpt::internal {

/// Collective. Rank 0 reads a source's inventory, and all get it.
[[nodiscard]] std::shared_ptr<const Inventory> share_inventory(Channel& channel, const std::filesystem::path& path,
                                                               Detail detail);

/// How far a restore has come, for a caller that would try another source if it fails.
struct RestoreTrail {
  /// This rank's tensors that may have changed.
  std::vector<std::string> touched;
  /// Equal on all ranks. From then on, a failure is not the source's.
  bool all_verified = false;
};

/// `meshckpt::restore`.
RestoreReport restore_state(const std::filesystem::path& path, const State& state, const RestoreOptions& options,
                            RestoreTrail& trail);

}  // namespace meshckpt::internal
