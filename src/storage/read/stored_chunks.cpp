#include "storage/read/stored_chunks.hpp"

#include <algorithm>

#include "base/stopwatch.hpp"

namespace meshckpt::internal {

StoredChunks::StoredChunks(const Inventory& inventory, const Plan& plan, bool direct_io)
    : threads_("meshckpt-read", is_decoded_on_one_thread(inventory) ? 0 : storage_threads_for(plan.rounds)) {
  const auto files = std::make_shared<ListedFiles>(inventory);
  while (lanes_.size() < storage_streams) lanes_.emplace_back(inventory, files, direct_io);
}

Job StoredChunks::read(const Round& round, std::span<std::byte> chunk) {
  return threads_.give([this, &round, chunk](std::size_t number) {
    Lane& lane = lanes_[number];
    const Stopwatch stopwatch(lane.seconds);
    lane.reader.read(round.spans, round.checksums, chunk);
    lane.bytes += round.chunk_bytes;
  });
}

void StoredChunks::finish(Report& report) {
  threads_.join();
  double seconds = 0;
  for (const Lane& lane : lanes_) {
    report.storage_bytes += lane.bytes;
    seconds = std::max(seconds, lane.seconds);
  }
  report.phase_seconds["read"] += seconds;
}

}  // namespace meshckpt::internal
