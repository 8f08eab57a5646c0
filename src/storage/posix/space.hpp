#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

namespace meshckpt::internal {

struct PlannedFile {
  std::filesystem::path path;
  std::int64_t bytes = 0;
};

/// Grows empty files of one folder to their sizes. Throws `no_space` unless they fit, all together, as far as the file
/// system can tell; it may then be called again.
void reserve_space(std::span<const PlannedFile> files);

}  // namespace meshckpt::internal
