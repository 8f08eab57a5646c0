#pragma once

#include <filesystem>
#include <optional>

#include "storage/format/inventory.hpp"
#include "storage/posix/file.hpp"

namespace meshckpt::internal {

/// The directory of the checkpoint that `path` names, if it names one, sound or not: the directory itself or its
/// state.h5. While a replacement has moved the directory away, the one that it was moved to.
[[nodiscard]] std::optional<std::filesystem::path> find_checkpoint(const std::filesystem::path& path);

/// Throws `corrupt` for damage, a missing file included; `not_found` if the directory itself is gone; and `unsupported`
/// for a newer format.
[[nodiscard]] Inventory read_checkpoint_inventory(const std::filesystem::path& directory, Detail detail);
/// One try of that, for which a cache may be the cause of a failure.
[[nodiscard]] Inventory read_checkpoint_inventory(const std::filesystem::path& directory, Detail detail,
                                                  Caching caching);

/// Local. What `Detail::checksums` adds to the listing of the checkpoint whose state.h5 is `main`.
[[nodiscard]] std::vector<std::uint64_t> read_block_checksums(const File& main, const Inventory& inventory);

}  // namespace meshckpt::internal
