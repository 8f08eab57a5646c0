#pragma once

#include <cstdint>
#include <functional>
#include <future>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/save/saved_blobs.hpp"
#include "state/entries.hpp"

namespace meshckpt::internal {

/// A state that the library holds itself, in host memory and as it is stored. It stays as it is while the loan lives,
/// so a save needs no copy of it.
struct Loan {
  /// Only tensors, and each element on one rank.
  StateEntries state = {};
  std::vector<CapturedBlob> blobs = {};
  /// In place of a hash of the frozen tensors, which may not be there yet.
  std::uint64_t frozen_fingerprint = 0;
  /// Of an earlier save, whose time and number of ranks the checkpoint takes.
  std::optional<Metadata> origin = {};
  /// Ready once the tensors are there, and throws on all ranks if they never came. Only a save whose thread may use MPI
  /// ever has to wait for it. Not valid in a loan with an `origin`.
  std::shared_future<void> filled = {};
  /// If set, a blocking save calls it once this rank's tensors have been read. It throws if they have changed.
  std::function<void()> confirm = {};
  std::shared_ptr<const void> memory = {};

  /// Adds a tensor without pieces, unless it is there.
  TensorEntry& add(const TensorInfo& tensor);
  /// Adds the pieces that make up its stored bytes from `begin`.
  void add(const TensorInfo& tensor, std::int64_t begin, std::span<std::byte> bytes);
};

}  // namespace meshckpt::internal
