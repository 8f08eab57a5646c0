#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "meshckpt/metadata.hpp"
#include "meshckpt/report.hpp"
#include "meshckpt/state.hpp"

namespace meshckpt {

/// How tensor bytes reach the file. Both give the same format.
enum class Writer {
  automatic,   ///< `collective` for a blocking save, `direct` for a background one.
  collective,  ///< Collective `H5Dwrite` through MPI-IO. Blocking saves only.
  direct,      ///< `pwrite` at the datasets' offsets.
};

/// How a checkpoint is laid out and written. All ranks must give the same.
struct StorageOptions {
  /// The unit of checksums: a power of two from 64 bytes to 64 MiB.
  std::int64_t block_bytes = std::int64_t{1} << 20;
  /// The most that one rank writes at once, unless a block or the alignment is larger. At most 256 MiB.
  std::int64_t transfer_bytes = std::int64_t{8} << 20;
  /// No two ranks write within one aligned range of this size: a power of two up to 64 MiB. The page size is the least.
  std::int64_t alignment = 4096;
  /// Spreads the tensors of each set of ranks over this many files.
  int part_files = 1;
  /// The most ranks of one node that write tensors; 0 for all.
  int writers_per_node = 0;
  /// Passed to MPI-IO by the collective writer.
  std::map<std::string, std::string> mpi_hints = {};
};

struct SaveOptions {
  /// Replace a checkpoint that is already there. A crash leaves the old one or the new one.
  /// A directory that is not a checkpoint is never replaced.
  bool overwrite = false;
  Writer writer = Writer::automatic;
  /// Compare all replicated data between the ranks that hold it, and fail if it differs.
  /// Otherwise only small tensors are compared, and a difference is a warning.
  bool check_replicas = false;
  /// These three are stored with the checkpoint. Of a metric or an attribute, the lowest rank that gives it counts.
  std::optional<std::int64_t> step = {};
  Metrics metrics = {};
  Attributes attributes = {};
  ProgressCallback progress = {};
  StorageOptions storage = {};
  /// The `cudaStream_t` whose work so far produces the device tensors; null for the default stream.
  void* stream = nullptr;
};

/// Collective. Saves `state` as the directory `path`, making its parents, and returns when it is durable.
/// On failure it throws the same `Error` on every rank, and what was at `path` stays whole.
SaveReport save(const std::filesystem::path& path, const State& state, const SaveOptions& options = {});

}  // namespace meshckpt
