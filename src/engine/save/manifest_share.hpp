#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "comm/channel.hpp"
#include "engine/save/saved_blobs.hpp"
#include "storage/format/documents.hpp"

namespace meshckpt::internal {

/// What one rank stores of the text of a manifest.
struct ManifestShare {
  /// On a lister of a large job: whole multiples of the alignment, and where they belong.
  std::int64_t offset = 0;
  std::string text;
  /// On rank 0: what is left, which in a small job is all.
  DocumentEnd end;
};

/// Collective. The text is the same however many listers make it. Only rank 0 knows `part_bytes`, and the aligned
/// `offset` at which the manifest starts.
[[nodiscard]] ManifestShare share_manifest(Channel& channel, const BlobLayout& blobs,
                                           std::span<const std::int64_t> part_bytes, std::int64_t offset,
                                           std::int64_t alignment);

}  // namespace meshckpt::internal
