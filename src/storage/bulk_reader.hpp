#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "device/host_buffer.hpp"
#include "storage/file.hpp"

namespace meshckpt::internal {

/// Reads ranges of files, the large ones that are not in the page cache with direct I/O.
///
/// Filling the cache costs more than the read itself on a fast disk, and the kernel's read-ahead would fetch blocks
/// that another rank owns.
class BulkReader {
 public:
  explicit BulkReader(bool direct_io) : direct_io_(direct_io) {}

  /// As `File::read`.
  void read(const File& file, std::int64_t offset, std::span<std::byte> out);

 private:
  /// Returns how many bytes from the start of `out` it filled.
  [[nodiscard]] std::int64_t read_direct(const File& file, std::int64_t offset, std::span<std::byte> out);

  /// Turned off once a file system refuses.
  bool direct_io_;
  /// For memory or offsets that are not aligned.
  HostBuffer aligned_;
};

}  // namespace meshckpt::internal
