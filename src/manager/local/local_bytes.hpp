#pragma once

#include <atomic>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "manager/local/findings.hpp"
#include "storage/format/stored_elsewhere.hpp"
#include "storage/local/held_blocks.hpp"
#include "storage/sources/listed_files.hpp"

namespace meshckpt::internal {

/// Reads a local step on one rank: blocks from its host, or else from the same step in the run folder, and blobs
/// from the ranks that hold them.
class LocalBytes final : public StoredElsewhere {
 public:
  /// What every rank gets from rank 0.
  struct Common {
    std::int64_t block_bytes = 0;
    BlobHolders holders;
    /// Without its checksums and its blobs.
    std::optional<Inventory> shared_step;

    static auto fields(auto& s) { return std::tie(s.block_bytes, s.holders, s.shared_step); }
  };

  LocalBytes(std::shared_ptr<const HeldBlocks> held, Common common);

  void read(std::span<const Span> spans, std::span<const std::uint64_t> checksums,
            std::span<std::byte> out) const override;
  [[nodiscard]] Bytes read(const StoredBlob& blob) const override;
  void bring(Channel& channel, std::span<const StoredBlob> blobs) override;
  void bring_all(Channel& channel, std::span<const StoredBlob> all) override;
  [[nodiscard]] std::span<const StoredBlob> all_blobs() const override { return all_blobs_.value(); }

  /// Collective. Every rank gets those that rank 0 names.
  void share(Channel& channel, std::span<const StoredBlob> blobs);

  [[nodiscard]] bool has_failed() const noexcept { return has_failed_; }

 private:
  using ByOffset = std::map<std::int64_t, Bytes>;

  [[nodiscard]] std::optional<std::span<const std::byte>> find(const StoredBlob& blob) const;
  [[nodiscard]] ByOffset read_each(std::span<const StoredBlob> blobs) const;
  void read_block(const Span& block, std::span<const std::uint64_t> expected, std::span<std::byte> out) const;

  std::shared_ptr<const HeldBlocks> held_;
  Common common_;
  std::shared_ptr<ListedFiles> shared_files_;
  ByOffset brought_;
  std::optional<std::vector<StoredBlob>> all_blobs_;
  mutable std::atomic<bool> has_failed_ = false;
};

}  // namespace meshckpt::internal
