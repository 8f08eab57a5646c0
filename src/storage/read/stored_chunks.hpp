#pragma once

#include <cstdint>
#include <deque>

#include "base/lanes.hpp"
#include "exchange/chunk_ends.hpp"
#include "meshckpt/report.hpp"
#include "storage/read/source_reader.hpp"

namespace meshckpt::internal {

/// Reads and checks the chunks of a restore, several at a time. The inventory must outlive it.
class StoredChunks final : public ChunkSupplier {
 public:
  StoredChunks(const Inventory& inventory, const Plan& plan, bool direct_io);

  [[nodiscard]] Job read(const Round& round, std::span<std::byte> chunk) override;
  /// Ends the threads. `report` gets the bytes read, and the seconds of "read" on the busiest thread.
  void finish(Report& report);

 private:
  struct Lane {
    Lane(const Inventory& inventory, std::shared_ptr<ListedFiles> files, bool direct_io)
        : reader(inventory, std::move(files), direct_io) {}

    SourceReader reader;
    std::int64_t bytes = 0;
    double seconds = 0;
  };

  std::deque<Lane> lanes_;
  Lanes threads_;
};

}  // namespace meshckpt::internal
