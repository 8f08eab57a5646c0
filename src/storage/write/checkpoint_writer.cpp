#include "storage/write/checkpoint_writer.hpp"

#include <algorithm>

#include "base/hash.hpp"
#include "base/numbers.hpp"
#include "base/stopwatch.hpp"
#include "storage/format/format.hpp"
#include "storage/posix/caches.hpp"
#include "storage/write/collective_writer.hpp"

namespace meshckpt::internal {
namespace {

/// Of the page cache, for one rank.
constexpr std::int64_t cache_window_bytes = 64 * mib;
/// Direct I/O takes a second descriptor for each, and a process may be limited to 1024.
constexpr std::size_t most_files_with_direct_io = 128;

}  // namespace

CheckpointWriter::CheckpointWriter(const WritePlan& plan, std::filesystem::path directory, bool bypasses_cache,
                                   Report& report)
    : plan_(plan),
      directory_(std::move(directory)),
      bypasses_cache_(bypasses_cache),
      report_(report),
      behind_batches_(cache_window_bytes),
      threads_("meshckpt-write", storage_threads_for(plan.plan.rounds)) {
  while (lanes_.size() < storage_streams) lanes_.push_back({BulkWriter(cache_window_bytes / storage_streams)});
}

CheckpointWriter::~CheckpointWriter() = default;

void CheckpointWriter::write_through(std::unique_ptr<CollectiveWriter> collective) {
  collective_ = std::move(collective);
}

Job CheckpointWriter::write(const Round& round, std::span<const std::byte> chunk) {
  const File& target = file(plan_.file_of(round));
  std::byte* const in_batch = collective_ ? collective_->place_in_batch(round) : nullptr;
  const bool may_bypass_cache = bypasses_cache_ && !collective_ && files_.size() <= most_files_with_direct_io;
  return threads_.give([=, this, &round, &target](std::size_t number) {
    Lane& lane = lanes_[number];
    hash_blocks(round, chunk, lane);
    const Stopwatch stopwatch(lane.write_seconds);
    if (in_batch != nullptr) {
      std::ranges::copy(chunk, in_batch);
    } else {
      lane.bulk.write(target, plan_.offset_of(round), chunk, may_bypass_cache);
    }
    lane.bytes += round.chunk_bytes;
  });
}

bool CheckpointWriter::meets_before(const Round* round) const {
  return collective_ && collective_->meets_before(round);
}

void CheckpointWriter::meet(bool has_failed) {
  const Stopwatch stopwatch(report_.phase_seconds["write"]);
  for (const Stretch& written : collective_->meet(has_failed)) {
    behind_batches_.add(file(narrow<std::uint32_t>(written.item)), written.begin, written.bytes());
  }
}

void CheckpointWriter::end_chunks() {
  threads_.join();
  collective_.reset();
  double checksum_seconds = 0;
  double write_seconds = 0;
  for (const Lane& lane : std::exchange(lanes_, {})) {
    checksums_.insert(checksums_.end(), lane.checksums.begin(), lane.checksums.end());
    report_.storage_bytes += lane.bytes;
    checksum_seconds = std::max(checksum_seconds, lane.checksum_seconds);
    write_seconds = std::max(write_seconds, lane.write_seconds);
  }
  std::ranges::sort(checksums_, {}, &BlockChecksum::block);
  report_.phase_seconds["checksum"] += checksum_seconds;
  report_.phase_seconds["write"] += write_seconds;
}

const File& CheckpointWriter::file(std::uint32_t number) {
  if (const auto found = files_.find(number); found != files_.end()) return found->second;
  return files_.emplace(number, join_in_writing(directory_ / format::file_name(number))).first->second;
}

void CheckpointWriter::leave(std::uint32_t number) {
  if (auto left = files_.extract(number)) left.mapped().close();
}

// This covers what MPI-IO wrote from this host as well, since these were open all the while, in its access mode.
void CheckpointWriter::sync() {
  std::vector<Job> syncs;
  for (auto& entry : files_) syncs.push_back(threads_.give([&entry](std::size_t) { entry.second.sync_and_close(); }));
  threads_.join();
  files_.clear();
  for (const Job& job : syncs) job.finish();
}

void CheckpointWriter::abandon() noexcept {
  threads_.join();
  files_.clear();
}

void CheckpointWriter::hash_blocks(const Round& round, std::span<const std::byte> chunk, Lane& lane) const {
  const Stopwatch stopwatch(lane.checksum_seconds);
  for (const Span& span : round.spans) {
    const std::int64_t first_block = plan_.layout.places[span.tensor].first_block;
    for (std::int64_t at = span.begin; at < span.end; at += plan_.block_bytes) {
      const std::int64_t bytes = std::min(plan_.block_bytes, span.end - at);
      lane.checksums.push_back({first_block + at / plan_.block_bytes, checksum(chunk.first(bytes))});
      chunk = chunk.subspan(bytes);
    }
  }
}

}  // namespace meshckpt::internal
