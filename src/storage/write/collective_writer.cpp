#include "storage/write/collective_writer.hpp"

#include <algorithm>
#include <set>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "storage/format/format.hpp"

namespace meshckpt::internal {
namespace {

/// A batch takes chunks until it has this much.
constexpr std::int64_t full_batch_bytes = 32 * mib;
/// HDF5 builds a selection in time that grows with the square of its ranges.
constexpr std::int64_t most_chunks_in_batch = 512;
/// A chunk goes with the padding of its last page, which joins it to the next.
constexpr std::int64_t batch_page = 4 * kib;

}  // namespace

CollectiveWriter::CollectiveWriter(const WritePlan& plan, bool with_frozen, std::filesystem::path directory,
                                   MPI_Comm comm, std::map<std::string, std::string> hints)
    : plan_(plan), directory_(std::move(directory)), comm_(comm), hints_(std::move(hints)) {
  std::set<std::uint32_t> files;
  for (const Unit& unit : plan.plan.units) {
    if (!unit.packed && (with_frozen || !plan.layout.files[unit.file].frozen)) files.insert(unit.file);
  }
  for (const OwnCrew& crew : plan.crews) {
    for (const std::uint32_t file : crew.files) {
      if (files.contains(file)) turns_.push_back({file, &crew});
    }
  }
  if (!turns_.empty()) next_meeting_ = plan.layout.files[turns_.front().file].start;
  std::int64_t total = 0;
  std::int64_t largest = 0;
  for (const Round& round : plan.plan.rounds) {
    if (!is_for_a_batch(round) || !files.contains(plan.file_of(round))) continue;
    chunks_.push_back(&round);
    total += round_up(round.chunk_bytes, batch_page);
    largest = std::max(largest, round_up(round.chunk_bytes, batch_page));
  }
  batch_ = HostBuffer(std::min(total, full_batch_bytes + largest));
}

// Where single pages lie close together, Open MPI may read and rewrite the pages between them, which are others'.
bool CollectiveWriter::is_for_a_batch(const Round& round) const {
  return !plan_.plan.units[round.unit].packed && round.chunk_bytes > batch_page;
}

std::byte* CollectiveWriter::place_in_batch(const Round& round) {
  if (!is_for_a_batch(round)) return nullptr;
  const std::int64_t offset = plan_.offset_of(round);
  const std::int64_t bytes = round_up(round.chunk_bytes, batch_page);
  const bool is_in_order = ranges_.empty() || ranges_.back().end <= offset;
  if (!is_in_order || !file_ || turns_.front().file != plan_.file_of(round) || batched_bytes_ + bytes > batch_.size()) {
    fail(ErrorCode::internal, "a chunk came to the collective writer out of turn");
  }
  if (ranges_.empty() || ranges_.back().end < offset) ranges_.push_back({plan_.file_of(round), offset, offset});
  ranges_.back().end += bytes;
  std::byte* const place = batch_.data() + std::exchange(batched_bytes_, batched_bytes_ + bytes);
  std::fill(place + round.chunk_bytes, place + bytes, std::byte{0});
  return place;
}

bool CollectiveWriter::meets_before(const Round* round) const {
  return !turns_.empty() && (round == nullptr || plan_.plan.position_of(*round) >= next_meeting_);
}

std::vector<Stretch> CollectiveWriter::meet(bool has_failed) {
  std::vector<Stretch> written = std::exchange(ranges_, {});
  batched_bytes_ = 0;
  if (has_failed) written.clear();
  const std::int64_t now = next_meeting_;
  const std::int64_t end = plan_.layout.files[turns_.front().file].end;
  while (!chunks_.empty() && plan_.plan.position_of(*chunks_.front()) < now) chunks_.pop_front();
  FirstFailure failure;
  failure.always([&] { file_ ? file_->write(written, batch_.data()) : open(); });
  next_meeting_ = end;
  if (file_ && now < end) {
    failure.always([&] { next_meeting_ = file_->least(end_of_next_batch()); });
    // Crews that work side by side get chunks from each other's ranks, so they had better write at the same times.
    const std::int64_t on_the_beat = next_meeting_ / full_batch_bytes * full_batch_bytes;
    if (next_meeting_ < end && on_the_beat > now) next_meeting_ = on_the_beat;
  } else {
    if (file_) failure.always([&] { file_->close(); });
    file_.reset();
    turns_.pop_front();
    if (!turns_.empty()) next_meeting_ = plan_.layout.files[turns_.front().file].start;
  }
  if (const auto& error = failure.error()) throw Error(*error);
  return written;
}

void CollectiveWriter::open() {
  constexpr int first_tag = 1000;  // Open MPI makes the communicator with messages of this tag on `comm_` itself
  const auto [number, crew] = turns_.front();
  const FileLayout::File& planned = plan_.layout.files[number];
  file_.emplace(directory_ / format::file_name(number), crew->members, comm_,
                first_tag + static_cast<int>(2 * planned.group) + (planned.frozen ? 1 : 0));
  file_->open(hints_, plan_.overlays[number], plan_.layout.alignment, planned.data_end);
}

std::int64_t CollectiveWriter::end_of_next_batch() const {
  const std::uint32_t file = turns_.front().file;
  std::int64_t bytes = 0;
  std::int64_t count = 0;
  for (const Round* round : chunks_) {
    if (plan_.file_of(*round) != file) break;
    if (bytes >= full_batch_bytes || ++count > most_chunks_in_batch) return plan_.plan.position_of(*round);
    bytes += round_up(round->chunk_bytes, batch_page);
  }
  return plan_.layout.files[file].end;
}

}  // namespace meshckpt::internal
