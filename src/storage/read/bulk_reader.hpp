#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>

#include "device/host_buffer.hpp"
#include "storage/posix/file.hpp"

namespace meshckpt::internal {

/// Reads ranges of files, the large ones that are not in the page cache with direct I/O.
///
/// Filling the cache costs more than the read itself on a fast disk, and the kernel's read-ahead would fetch blocks
/// that another rank owns.
class BulkReader {
 public:
  explicit BulkReader(bool direct_io) : direct_io_(direct_io) {}

  /// Gets how many bytes of the target are filled so far.
  using Filled = std::function<void(std::int64_t bytes)>;

  /// As `File::read`. It calls `filled` often enough that the latest bytes are still in the CPU's cache.
  void read(const File& file, std::int64_t offset, std::span<std::byte> out, const Filled& filled);

 private:
  /// Returns the first bytes of the range, as many as it got. They are in `out` if that is aligned.
  [[nodiscard]] std::span<const std::byte> read_direct(const File& file, std::int64_t offset, std::span<std::byte> out);

  /// Turned off once a file system refuses.
  bool direct_io_;
  /// For memory or offsets that are not aligned.
  HostBuffer aligned_;
};

}  // namespace meshckpt::internal
