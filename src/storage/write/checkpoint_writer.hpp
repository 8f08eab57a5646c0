#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "exchange/chunk_ends.hpp"
#include "meshckpt/report.hpp"
#include "storage/format/checksum_table.hpp"
#include "storage/write/bulk_writer.hpp"
#include "storage/write/write_plan.hpp"

namespace meshckpt::internal {

class CollectiveWriter;

/// Hashes and writes one rank's chunks, several at a time, into the files of an unfinished checkpoint, which exist
/// already. Without a collective writer it calls neither MPI nor HDF5, and takes chunks in any order.
class CheckpointWriter final : public ChunkSink {
 public:
  /// `report` gets the bytes written, and the seconds of "checksum" and "write" on the busiest thread.
  CheckpointWriter(const WritePlan& plan, std::filesystem::path directory, bool bypasses_cache, Report& report);
  ~CheckpointWriter() override;
  CheckpointWriter(const CheckpointWriter&) = delete;
  CheckpointWriter& operator=(const CheckpointWriter&) = delete;

  /// Before the first chunk.
  void write_through(std::unique_ptr<CollectiveWriter> collective);

  [[nodiscard]] Job write(const Round& round, std::span<const std::byte> chunk) override;
  [[nodiscard]] bool meets_before(const Round* round) const override;
  void meet(bool has_failed) override;
  /// After the last chunk.
  void end_chunks();

  /// Of the blocks that this rank answers for, sorted by `end_chunks`. Those of a linked file are added by the caller.
  [[nodiscard]] std::vector<BlockChecksum>& checksums() noexcept { return checksums_; }

  /// Opens it, unless it is open.
  const File& file(std::uint32_t number);
  /// Closes it, if it is open, and leaves its sync to another rank.
  void leave(std::uint32_t number);
  /// Syncs and closes all that are open.
  void sync();
  /// Lets go of the files after a failure.
  void abandon() noexcept;

 private:
  struct Lane {
    BulkWriter bulk;
    std::vector<BlockChecksum> checksums = {};
    std::int64_t bytes = 0;
    double checksum_seconds = 0;
    double write_seconds = 0;
  };

  void hash_blocks(const Round& round, std::span<const std::byte> chunk, Lane& lane) const;

  const WritePlan& plan_;
  std::filesystem::path directory_;
  bool bypasses_cache_;
  Report& report_;
  std::map<std::uint32_t, File> files_;
  std::vector<BlockChecksum> checksums_;
  std::unique_ptr<CollectiveWriter> collective_;
  WriteBehind behind_batches_;
  std::vector<Lane> lanes_;
  /// Last, so that they end before all that they use.
  Lanes threads_;
};

}  // namespace meshckpt::internal
