#include "storage/write/bulk_writer.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace meshckpt::internal {

void WriteBehind::add(const File& file, std::int64_t offset, std::int64_t bytes) {
  file.start_writeback(offset, bytes);
  in_flight_.push_back({&file, offset, bytes});
  bytes_in_flight_ += bytes;
  while (bytes_in_flight_ > window_bytes_ && in_flight_.size() > 1) {
    const Range oldest = in_flight_.front();
    in_flight_.pop_front();
    bytes_in_flight_ -= oldest.bytes;
    oldest.file->finish_writeback(oldest.offset, oldest.bytes);
  }
}

void BulkWriter::write(const File& file, std::int64_t offset, std::span<const std::byte> chunk, bool may_bypass_cache) {
  constexpr std::int64_t least_direct_write = 64 * kib;
  const bool goes_direct = may_bypass_cache && std::ssize(chunk) >= least_direct_write;
  while (goes_direct && !was_refused_ && !chunk.empty()) {
    const std::int64_t done = write_direct(file, offset, chunk);
    offset += done;
    chunk = chunk.subspan(done);
  }
  if (chunk.empty()) return;
  file.write(offset, chunk);
  behind_.add(file, offset, std::ssize(chunk));
}

std::int64_t BulkWriter::write_direct(const File& file, std::int64_t offset, std::span<const std::byte> chunk) {
  constexpr std::int64_t page = File::direct_alignment;
  std::span<const std::byte> pages = chunk.first(chunk.size() / page * page);
  if (pages.empty() || reinterpret_cast<std::uintptr_t>(chunk.data()) % page != 0) {
    if (aligned_.size() == 0) aligned_ = HostBuffer(2 * mib);
    const std::int64_t bytes = std::min(std::ssize(chunk), aligned_.size());
    std::copy_n(chunk.data(), bytes, aligned_.data());
    std::fill(aligned_.data() + bytes, aligned_.data() + round_up(bytes, page), std::byte{0});
    pages = std::span(aligned_.data(), round_up(bytes, page));
  }
  const std::int64_t done = file.write_direct(offset, pages).value_or(0);
  was_refused_ = done < std::ssize(pages);
  return std::min(done, std::ssize(chunk));
}

}  // namespace meshckpt::internal
