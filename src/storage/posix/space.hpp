#pragma once

#include <cstdint>
#include <filesystem>
#include <span>

namespace meshckpt::internal {

struct PlannedFile {
  std::filesystem::path path;
  std::int64_t bytes = 0;
};

/// Throws `no_space` unless these files of one folder fit, all together, as far as the file system can tell.
void require_space(std::span<const PlannedFile> files);

/// Grows empty files of one folder to their sizes. After a failure they are empty again.
void reserve_space(std::span<const PlannedFile> files);

}  // namespace meshckpt::internal
