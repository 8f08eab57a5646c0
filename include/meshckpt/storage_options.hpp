#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace meshckpt {

/// How a checkpoint is laid out and written. All ranks must give the same.
/// An option that is left as it is here gives way to its environment variable, such as `MESHCKPT_ALIGNMENT`.
struct StorageOptions {
  /// The unit of checksums: a power of two from 64 bytes to 64 MiB.
  std::int64_t block_bytes = std::int64_t{1} << 20;
  /// The most that one rank writes at once, unless a block or the alignment is larger. At most 256 MiB.
  std::int64_t transfer_bytes = std::int64_t{8} << 20;
  /// No two ranks write within one aligned range of this size: a power of two up to 64 MiB, and at least a page.
  std::int64_t alignment = 4096;
  /// Spreads the tensors of each set of ranks over this many files, 256 at most.
  int part_files = 1;
  /// The most ranks of one node that write tensors; 0 for all.
  int writers_per_node = 0;
  /// Passed to MPI-IO by the collective writer.
  std::map<std::string, std::string> mpi_hints = {};
  /// Where `alignment` or `part_files` is set neither here nor in the environment, raises it to suit the storage.
  bool suit_file_system = true;
};

}  // namespace meshckpt
