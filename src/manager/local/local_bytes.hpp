#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "storage/format/stored_elsewhere.hpp"
#include "storage/local/held_blocks.hpp"
#include "storage/sources/listed_files.hpp"

namespace meshckpt::internal {

/// Reads a local step on one rank: blocks from its host, or else from the same step in the run folder.
class LocalBytes final : public StoredElsewhere {
 public:
  /// What every rank gets from rank 0.
  struct Common {
    std::int64_t block_bytes = 0;
    std::vector<StoredBlob> blobs;
    Bytes blob_bytes;
    /// Without its checksums and its blobs.
    std::optional<Inventory> shared_step;

    static auto fields(auto& s) { return std::tie(s.block_bytes, s.blobs, s.blob_bytes, s.shared_step); }
  };

  LocalBytes(std::shared_ptr<const HeldBlocks> held, Common common);

  void read(std::span<const Span> spans, std::span<const std::uint64_t> checksums,
            std::span<std::byte> out) const override;
  [[nodiscard]] Bytes read(const StoredBlob& blob) const override;
  [[nodiscard]] std::span<const StoredBlob> blobs() const override { return common_.blobs; }

  [[nodiscard]] bool has_failed() const noexcept { return has_failed_; }

 private:
  void read_block(const Span& block, std::span<const std::uint64_t> expected, std::span<std::byte> out) const;

  std::shared_ptr<const HeldBlocks> held_;
  Common common_;
  std::shared_ptr<ListedFiles> shared_files_;
  mutable std::atomic<bool> has_failed_ = false;
};

}  // namespace meshckpt::internal
