#pragma once

#include <filesystem>

#include "storage/format/inventory.hpp"

namespace meshckpt::internal {

/// Local. Returns once this host resolves `path` to the source that has that name now.
void await_current_source(const std::filesystem::path& path);

/// Local. Finds out what kind of source `path` is, and reads its inventory. It may call HDF5.
/// It waits out what this host has cached of an earlier source of that name.
[[nodiscard]] Inventory read_inventory(const std::filesystem::path& path, Detail detail);

/// Local. Whether `path` is a folder with the name of a step.
[[nodiscard]] bool is_step_folder(const std::filesystem::path& path);

/// As `read_inventory`, but it takes a step for a checkpoint however little is left of it, so that damage is `corrupt`.
[[nodiscard]] Inventory read_inventory_to_examine(const std::filesystem::path& path, Detail detail);

}  // namespace meshckpt::internal
