#pragma once

#include <cstdint>
#include <deque>
#include <filesystem>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "exchange/chunk_ends.hpp"
#include "meshckpt/report.hpp"
#include "storage/format/checksum_table.hpp"
#include "storage/posix/file.hpp"
#include "storage/write/write_plan.hpp"

namespace meshckpt::internal {

class CollectiveWriter;

/// Hashes and writes one rank's chunks into the files of an unfinished checkpoint, which exist already.
/// Without a collective writer it calls neither MPI nor HDF5, and takes chunks in any order.
class CheckpointWriter final : public ChunkSink {
 public:
  /// `report` gets the bytes written and the seconds of "checksum", "write" and "sync".
  CheckpointWriter(const WritePlan& plan, std::filesystem::path directory, Report& report,
                   std::unique_ptr<CollectiveWriter> collective);
  ~CheckpointWriter() override;
  CheckpointWriter(const CheckpointWriter&) = delete;
  CheckpointWriter& operator=(const CheckpointWriter&) = delete;

  /// Opens the file of `round` now, and not when it is first written.
  void open(const Round& round) { (void)file(plan_.plan.units[round.unit].file); }
  void write(const Round& round, std::span<const std::byte> chunk) override;
  void skip(const Round& round) override;

  /// Into state.h5.
  void write_at(std::int64_t offset, std::span<const std::byte> bytes);
  /// Of the blocks that this rank answers for. Those of a linked file are added by the caller.
  [[nodiscard]] std::vector<BlockChecksum>& checksums() noexcept { return checksums_; }

  /// Writes the checksums, then syncs and closes the files.
  void finish();
  /// Lets go of the files after a failure.
  void abandon() noexcept { files_.clear(); }

 private:
  const File& file(std::uint32_t number);
  void write_back(const Round& round);
  void hash_blocks(const Round& round, std::span<const std::byte> chunk);
  [[nodiscard]] bool is_collective(const Round& round) const;

  const WritePlan& plan_;
  std::filesystem::path directory_;
  Report& report_;
  std::unique_ptr<CollectiveWriter> collective_;
  std::map<std::uint32_t, File> files_;
  std::vector<BlockChecksum> checksums_;
  /// The rounds whose chunks are on their way to the disk, oldest first.
  std::deque<const Round*> in_flight_;
  std::int64_t bytes_in_flight_ = 0;
};

}  // namespace meshckpt::internal
