#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "storage/sources/foreign_kind.hpp"

namespace meshckpt::internal {

/// A folder of another library's numbered checkpoints.
struct ForeignRun {
  /// The finished ones, ascending.
  std::vector<ForeignPath> steps;
  /// Checkpoints beside them whose names give no step, such as "last.ckpt". One of them may be the newest.
  std::vector<std::string> unnumbered;
};

/// Local. Empty for any other path. Throws if the names leave open which checkpoint is which step.
[[nodiscard]] ForeignRun list_foreign_run(const std::filesystem::path& folder);

/// Local. What a folder, or the prefix of a TensorFlow bundle, stands for: for a run folder, its newest step.
[[nodiscard]] std::optional<ForeignPath> find_foreign(const std::filesystem::path& path);

/// A sentence for the user, about `ForeignRun::unnumbered`.
[[nodiscard]] std::string unnumbered_note(const std::filesystem::path& folder, const std::vector<std::string>& names);

}  // namespace meshckpt::internal
