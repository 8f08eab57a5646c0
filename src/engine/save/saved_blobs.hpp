#pragma once

#include <cstdint>
#include <vector>

#include "comm/channel.hpp"
#include "meshckpt/save.hpp"
#include "plan/plan.hpp"
#include "state/entries.hpp"
#include "storage/format/inventory.hpp"

/// Values, per-rank state and feeds on their way into a checkpoint.
namespace meshckpt::internal {

struct CapturedBlob {
  StoredBlob record;
  Bytes bytes;
};

/// Local. Takes a copy of them now, sorted as the manifest has them.
[[nodiscard]] std::vector<CapturedBlob> capture_blobs(const StateEntries& state, Channel& channel);

struct BlobRules {
  const SaveOptions& options;
  const Plan& plan;
  std::int64_t alignment = 1;
  /// See `Listers`.
  int ranks_per_lister = 1;
};

struct BlobLayout {
  /// On rank 0: all but the time, and the size of the dataset.
  Metadata metadata;
  std::int64_t total_bytes = 0;
  int ranks_per_lister = 1;
  /// On a lister, its stretch of the manifest.
  std::vector<StoredBlob> records = {};
  /// The bundle that this rank writes, if any, and where in the dataset.
  std::int64_t own_offset = 0;
  Bytes own_bytes = {};
};

/// Collective. Each blob is taken from the lowest rank that has it. Throws if ranks differ on one, or a tensor has its
/// name.
[[nodiscard]] BlobLayout lay_out_blobs(Channel& channel, std::vector<CapturedBlob> captured, const BlobRules& rules);

}  // namespace meshckpt::internal
