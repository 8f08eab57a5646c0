#pragma once

#include <cstdint>
#include <vector>

#include "comm/bundles.hpp"
#include "plan/duties.hpp"
#include "plan/file_layout.hpp"
#include "plan/plan.hpp"

namespace meshckpt::internal {

/// What one rank writes, and where.
struct WritePlan {
  Plan plan;
  FileLayout layout;
  /// By the positions of their files.
  std::vector<OwnCrew> crews;
  /// By file, `Skeleton::overlay`.
  std::vector<std::int64_t> overlays;
  std::int64_t block_bytes = 0;
  /// Where this rank's segment of checksums is in state.h5.
  BundlePlace checksums;

  /// Where the chunk of `round` is in its file.
  [[nodiscard]] std::int64_t offset_of(const Round& round) const {
    return layout.places[round.spans.front().tensor].offset + round.spans.front().begin;
  }
  [[nodiscard]] std::uint32_t file_of(const Round& round) const { return plan.units[round.unit].file; }
};

}  // namespace meshckpt::internal
