#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "meshckpt/error.hpp"
#include "meshckpt/report.hpp"

namespace meshckpt {

class Mesh;

struct VerifyOptions {
  /// Called on the caller's thread, with the tensor bytes that this rank reads.
  ProgressCallback progress = {};
};

/// One entry or file that is damaged.
struct Damage {
  /// "tensor", "value", "per_rank", "feed" or "file".
  std::string kind = {};
  /// The entry's name, or the file's path.
  std::string name = {};
  /// `corrupt` for bytes that are wrong, or `io` for bytes that the storage failed to read, perhaps only for now.
  ErrorCode code = ErrorCode::corrupt;
  /// Like `code`, of the first fault in it.
  std::string cause = {};
  /// How many faults were found in it. In a tensor, each bad block is one.
  std::int64_t faults = 1;
};

/// Equal on all ranks.
struct VerifyReport {
  /// "checkpoint", "safetensors" or "hdf5". Only a checkpoint has checksums; the others are just found whole and
  /// readable. Empty if the metadata is too damaged to list anything, and the two numbers are then 0.
  std::string kind = {};
  std::int64_t tensors = 0;
  /// The size of all files.
  std::int64_t file_bytes = 0;
  /// Sorted by kind, then name.
  std::vector<Damage> damaged = {};

  [[nodiscard]] bool ok() const noexcept { return damaged.empty(); }
};

/// Local, and needs no MPI. Reads all of anything that `restore` takes, checks every byte of a checkpoint's files, and
/// changes nothing. Damage is a result. It throws `Error` for other failures, such as a path that is not there.
[[nodiscard]] VerifyReport verify(const std::filesystem::path& path, const VerifyOptions& options = {});

/// Collective. The same, with the reading shared among the ranks. It throws the same `Error` on every rank.
[[nodiscard]] VerifyReport verify(const Mesh& mesh, const std::filesystem::path& path,
                                  const VerifyOptions& options = {});

}  // namespace meshckpt
