#pragma once

#include <cstdint>
#include <vector>

#include "comm/channel.hpp"
#include "meshckpt/save.hpp"
#include "plan/plan.hpp"
#include "state/entries.hpp"
#include "storage/format/documents.hpp"

/// Values, per-rank state and feeds on their way into a checkpoint. Their bytes stay on the ranks that hold them.
namespace meshckpt::internal {

struct CapturedBlob {
  StoredBlob record;
  Bytes bytes;
};

/// Local. Takes a copy of them now, sorted as the manifest has them.
[[nodiscard]] std::vector<CapturedBlob> capture_blobs(const StateEntries& state, Channel& channel);

struct BlobLayout {
  /// All but the time and the sizes of the parts.
  Manifest manifest;
  /// The size of the dataset. Each rank that writes has whole pages of it.
  std::int64_t total_bytes = 0;
  /// What this rank writes, and where in the dataset.
  std::int64_t own_offset = 0;
  Bytes own_bytes;
};

/// Collective. The lowest rank that has a blob writes it. Throws if ranks differ on one, or a tensor has its name.
[[nodiscard]] BlobLayout lay_out_blobs(Channel& channel, std::vector<CapturedBlob> captured, const SaveOptions& options,
                                       const Plan& plan, std::int64_t page_bytes);

}  // namespace meshckpt::internal
