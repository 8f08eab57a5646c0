#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "comm/channel.hpp"
#include "meshckpt/restore.hpp"
#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

/// Collective. Rank 0 reads a source's inventory, and all get it.
[[nodiscard]] std::shared_ptr<const Inventory> share_inventory(Channel& channel, const std::filesystem::path& path,
                                                               Detail detail);

/// `meshckpt::restore`. If it throws, `touched` has the entries of this rank that may have changed.
RestoreReport restore_state(const std::filesystem::path& path, const State& state, const RestoreOptions& options,
                            std::vector<std::string>& touched);

}  // namespace meshckpt::internal
