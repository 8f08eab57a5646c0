#include "storage/local/held_blocks.hpp"

#include <deque>

#include "base/errors.hpp"
#include "base/hash.hpp"
#include "base/lanes.hpp"
#include "base/numbers.hpp"
#include "exchange/chunk_ends.hpp"

namespace meshckpt::internal {
namespace {

bool reads_as(const File& file, std::int64_t offset, std::uint64_t expected, std::span<std::byte> out) {
  return FirstFailure().attempt([&] { file.read(offset, out); }) && checksum(out) == expected;
}

}  // namespace

std::size_t HeldBlocks::add(const std::filesystem::path& path) {
  File file = File::open_to_read(path);
  LocalRecord record = read_local_record(file);
  for_each_block(record, [&](const LocalExtent& block, std::uint64_t sum) {
    places_.emplace(std::pair(block.span.tensor, block.span.begin), Place{files_.size(), block.offset, sum});
  });
  files_.push_back({std::move(file), std::move(record)});
  return files_.size() - 1;
}

bool HeldBlocks::read(std::uint32_t tensor, std::int64_t begin, std::optional<std::uint64_t> expected,
                      std::span<std::byte> out) const {
  const auto [first, last] = places_.equal_range({tensor, begin});
  return std::any_of(first, last, [&](const auto& entry) {
    const Place& place = entry.second;
    return reads_as(files_[place.file].file, place.offset, expected.value_or(place.checksum), out);
  });
}

std::optional<std::span<const std::byte>> HeldBlocks::find(const StoredBlob& blob) const {
  if (blob.bytes == 0) return std::span<const std::byte>();
  for (const Held& held : files_) {
    for (const auto& [offset, stretch] : held.record.notes.blobs) {
      if (!ByteRange{blob.offset - offset, blob.bytes}.fits_in(std::ssize(stretch))) continue;
      const std::span<const std::byte> bytes = std::span(stretch).subspan(blob.offset - offset, blob.bytes);
      if (checksum(bytes) == blob.checksum) return bytes;
    }
  }
  return std::nullopt;
}

std::vector<std::uint8_t> HeldBlocks::check(std::size_t file, const std::function<void()>& on_progress) const {
  const Held& held = files_[file];
  std::vector<std::pair<LocalExtent, std::uint64_t>> blocks;
  for_each_block(held.record, [&](const LocalExtent& block, std::uint64_t sum) { blocks.emplace_back(block, sum); });
  std::vector<std::uint8_t> is_sound(blocks.size());
  std::vector<Bytes> buffers(storage_streams);
  Lanes lanes("meshckpt-check", storage_streams);
  std::deque<Job> jobs;
  const std::size_t blocks_per_job = ceil_div(8 * mib, held.record.block_bytes);
  for (std::size_t first = 0; first < blocks.size(); first += blocks_per_job) {
    jobs.push_back(lanes.give([&, first](std::size_t lane) {
      buffers[lane].resize(held.record.block_bytes);
      for (std::size_t at = first; at < std::min(first + blocks_per_job, blocks.size()); ++at) {
        const auto& [block, sum] = blocks[at];
        is_sound[at] =
            reads_as(held.file, block.offset, sum, std::span(buffers[lane]).first(block.span.bytes())) ? 1 : 0;
      }
    }));
  }
  for (const Job& job : jobs) {
    job.finish();
    on_progress();
  }
  return is_sound;
}

void HeldBlocks::require_sound(const std::filesystem::path& path, std::span<const std::uint8_t> is_sound) {
  const auto damaged = std::ranges::count(is_sound, 0);
  if (damaged > 0) fail_on(path, ErrorCode::corrupt, "{} of its {} blocks are damaged", damaged, is_sound.size());
}

}  // namespace meshckpt::internal
