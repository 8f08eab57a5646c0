#pragma once

#include <cstdint>
#include <string_view>

#include "plan/crews.hpp"
#include "storage/posix/file_system.hpp"

namespace meshckpt::internal {

/// How a kind of file system is best written to. docs/storage.md gives the reasons.
struct Habits {
  std::string_view name = "this file system";
  /// Why the collective writer is not for it, if it is not. It follows "on NAME".
  std::string_view against_mpi_io = {};
  /// Whether the direct writer goes past the page cache.
  bool bypasses_cache = false;
  Rivals rivals = Rivals::none;
  /// Whether one rank's sync covers what the others on its host have written and closed.
  bool syncs_by_host = false;
  /// The range that it locks as one, if that is more than a page.
  std::int64_t lock_bytes = 0;
};

[[nodiscard]] Habits habits_of(const FileSystem& system);

}  // namespace meshckpt::internal
