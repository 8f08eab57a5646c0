#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>

#include "device/host_buffer.hpp"
#include "storage/posix/file.hpp"

namespace meshckpt::internal {

/// Keeps a small window of the page cache, and uses its pages again. So a save does not push the job's own files out of
/// the cache, and its last sync is short enough for any deadline. The files must outlive it.
class WriteBehind {
 public:
  explicit WriteBehind(std::int64_t window_bytes) : window_bytes_(window_bytes) {}

  /// Sends a range that has just been written on its way, and waits for those that drop out of the window.
  void add(const File& file, std::int64_t offset, std::int64_t bytes);

 private:
  struct Range {
    const File* file = nullptr;
    std::int64_t offset = 0;
    std::int64_t bytes = 0;
  };

  std::int64_t window_bytes_;
  /// Oldest first.
  std::deque<Range> in_flight_;
  std::int64_t bytes_in_flight_ = 0;
};

/// One thread's way to write chunks. Each starts on a page, and the rest of its last page is padding.
class BulkWriter {
 public:
  explicit BulkWriter(std::int64_t window_bytes) : behind_(window_bytes) {}

  /// With direct I/O if it `may_bypass_cache` and is large: filling the cache costs more than a fast disk's write.
  void write(const File& file, std::int64_t offset, std::span<const std::byte> chunk, bool may_bypass_cache);

 private:
  /// Writes the start of `chunk`, and returns how many bytes that is.
  [[nodiscard]] std::int64_t write_direct(const File& file, std::int64_t offset, std::span<const std::byte> chunk);

  WriteBehind behind_;
  /// Set once a file system refuses direct I/O, or cuts it short.
  bool was_refused_ = false;
  /// For memory that is not aligned.
  HostBuffer aligned_;
};

}  // namespace meshckpt::internal
