#include "storage/write/checkpoint_writer.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "base/numbers.hpp"
#include "base/stopwatch.hpp"
#include "storage/format/format.hpp"
#include "storage/posix/caches.hpp"
#include "storage/write/collective_writer.hpp"

namespace meshckpt::internal {

CheckpointWriter::CheckpointWriter(const WritePlan& plan, std::filesystem::path directory, Report& report,
                                   std::unique_ptr<CollectiveWriter> collective)
    : plan_(plan), directory_(std::move(directory)), report_(report), collective_(std::move(collective)) {}

CheckpointWriter::~CheckpointWriter() = default;

void CheckpointWriter::write(const Round& round, std::span<const std::byte> chunk) {
  hash_blocks(round, chunk);
  const Stopwatch stopwatch(report_.phase_seconds["write"]);
  if (is_collective(round)) collective_->write(round, chunk);
  if (chunk.empty()) return;
  if (!is_collective(round)) file(plan_.plan.units[round.unit].file).write(plan_.offset_of(round), chunk);
  write_back(round);
  report_.storage_bytes += round.chunk_bytes;
}

void CheckpointWriter::skip(const Round& round) {
  if (is_collective(round)) collective_->write(round, {});
}

void CheckpointWriter::write_at(std::int64_t offset, std::span<const std::byte> bytes) {
  const Stopwatch stopwatch(report_.phase_seconds["write"]);
  if (!bytes.empty()) file(0).write(offset, bytes);
}

void CheckpointWriter::finish() {
  const std::vector<std::uint64_t> segment = make_checksum_segment(checksums_);
  write_at(plan_.checksums_offset, std::as_bytes(std::span(segment)));
  // This covers what MPI-IO wrote from this node as well, since these were open all the while, in its access mode.
  const Stopwatch stopwatch(report_.phase_seconds["sync"]);
  for (auto& [number, written] : std::exchange(files_, {})) written.sync_and_close();
}

const File& CheckpointWriter::file(std::uint32_t number) {
  if (const auto found = files_.find(number); found != files_.end()) return found->second;
  return files_.emplace(number, join_in_writing(directory_ / format::file_name(number))).first->second;
}

// A rank keeps a small window of the page cache, and uses its pages again. So a save does not push the job's own files
// out of the cache, and its last sync is short enough for any deadline.
void CheckpointWriter::write_back(const Round& round) {
  constexpr std::int64_t window_bytes = 64 * mib;
  file(plan_.plan.units[round.unit].file).start_writeback(plan_.offset_of(round), round.chunk_bytes);
  in_flight_.push_back(&round);
  bytes_in_flight_ += round.chunk_bytes;
  for (; bytes_in_flight_ > window_bytes && in_flight_.size() > 2; in_flight_.pop_front()) {
    const Round& oldest = *in_flight_.front();
    file(plan_.plan.units[oldest.unit].file).finish_writeback(plan_.offset_of(oldest), oldest.chunk_bytes);
    bytes_in_flight_ -= oldest.chunk_bytes;
  }
}

void CheckpointWriter::hash_blocks(const Round& round, std::span<const std::byte> chunk) {
  const Stopwatch stopwatch(report_.phase_seconds["checksum"]);
  for (const Span& span : round.spans) {
    const std::int64_t first_block = plan_.layout.places[span.tensor].first_block;
    for (std::int64_t at = span.begin; at < span.end; at += plan_.block_bytes) {
      const std::int64_t bytes = std::min(plan_.block_bytes, span.end - at);
      checksums_.push_back({first_block + at / plan_.block_bytes, checksum(chunk.first(bytes))});
      chunk = chunk.subspan(bytes);
    }
  }
}

bool CheckpointWriter::is_collective(const Round& round) const {
  return collective_ && !plan_.plan.units[round.unit].packed;
}

}  // namespace meshckpt::internal
