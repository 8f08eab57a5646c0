#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <tuple>

#include "base/logger.hpp"

namespace meshckpt::internal {

/// What a run without steps is filled from.
struct StartSource {
  std::string path;
  /// Only if it is a step of a run folder.
  std::optional<std::int64_t> step;

  static auto fields(auto& s) { return std::tie(s.path, s.step); }
};

/// Local. Of a run folder, ours or another library's: `step`, or else the newest. Any other path stands for itself.
[[nodiscard]] StartSource find_start_source(const std::filesystem::path& path, std::optional<std::int64_t> step,
                                            const Logger& log);

}  // namespace meshckpt::internal
