#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <vector>

#include "engine/save/save_plan.hpp"
#include "storage/format/checksum_table.hpp"

namespace meshckpt::internal {

/// What a rank remembers of the files of frozen tensors in a checkpoint that its job saved. Empty at first.
struct FrozenParts {
  std::shared_ptr<const SavePlan> plan;
  /// Of all that this rank gave to those files.
  std::uint64_t fingerprint = 0;
  /// Of their blocks that this rank owns.
  std::vector<BlockChecksum> checksums;
};

/// Local. Hashes all that this rank gives to the frozen files.
[[nodiscard]] std::uint64_t fingerprint_frozen(MeshContext& mesh, const SavePlan& save, const HeldMemory& held_memory);

/// Those of `checksums` that belong to frozen tensors.
[[nodiscard]] std::vector<BlockChecksum> frozen_checksums(const SavePlan& save, std::vector<BlockChecksum> checksums);

/// On rank 0. Hard-links all frozen files from one directory into another, or if that cannot be done, none.
[[nodiscard]] bool link_frozen_files(const SavePlan& save, const std::filesystem::path& from,
                                     const std::filesystem::path& into);

}  // namespace meshckpt::internal
