#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plan/file_layout.hpp"
#include "plan/plan.hpp"

namespace meshckpt::internal {

/// What one rank writes, and where.
struct WritePlan {
  Plan plan;
  FileLayout layout;
  /// By tensor: its path in its file.
  std::vector<std::string> datasets;
  std::int64_t block_bytes = 0;
  /// Where this rank's segment of checksums is in state.h5.
  std::int64_t checksums_offset = 0;

  /// Where the chunk of `round` is in its file.
  [[nodiscard]] std::int64_t offset_of(const Round& round) const {
    return layout.places[round.spans.front().tensor].offset + round.spans.front().begin;
  }
  [[nodiscard]] const RankSet& writers_of(const Unit& unit) const {
    return layout.groups[layout.files[unit.file].group];
  }
};

}  // namespace meshckpt::internal
