#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "meshckpt/metadata.hpp"
#include "meshckpt/report.hpp"
#include "meshckpt/state.hpp"
#include "meshckpt/storage_options.hpp"

namespace meshckpt {

/// How tensor bytes reach the file. Both give the same format.
enum class Writer {
  automatic,   ///< `collective` where that is safe and about as fast, and otherwise `direct`. The report says why.
  collective,  ///< Collective `H5Dwrite` through MPI-IO. Blocking saves only.
  direct,      ///< `pwrite` at the datasets' offsets.
};

struct SaveOptions {
  /// Replace a checkpoint that is already there. A crash leaves the old one or the new one.
  /// A directory that is not a checkpoint is never replaced.
  bool overwrite = false;
  Writer writer = Writer::automatic;
  /// Compare all replicated data between the ranks that hold it, and fail if it differs.
  /// Otherwise small tensors and a sample of the others are compared, and a difference is a warning.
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
