#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "meshckpt/report.hpp"
#include "meshckpt/state.hpp"

namespace meshckpt {

class CheckpointAdapter;

/// How the state may differ from the checkpoint. Shapes always match, and the state never holds more.
enum class Validation {
  exact,                       ///< The same entries and dtypes.
  exact_up_to_dtype,           ///< The same entries; tensors are cast.
  contains_state,              ///< The checkpoint may hold more.
  contains_state_up_to_dtype,  ///< The checkpoint may hold more; tensors are cast.
};

/// Which ranks read data that several replica groups hold.
enum class Readers {
  shared,       ///< All groups share the reading: each block is read once across the job.
  first_group,  ///< Only the ranks at 0 along `replica_axis` read, and send to the rest.
  every_group,  ///< Each group reads for itself: those along `replica_axis` if it is named, else each tensor's own.
};

/// What becomes of per-rank state that another number of ranks saved.
enum class OnResize {
  fail,
  skip,      ///< The objects keep their state.
  read_all,  ///< Each object gets all saved entries, through `Savable::set_states`.
};

struct RestoreOptions {
  /// The step that a `Checkpointer` restores, in place of the latest. `restore` refuses a source of any other step.
  std::optional<std::int64_t> step = {};
  Validation validation = Validation::exact;
  Readers readers = Readers::shared;
  std::string replica_axis = {};
  OnResize per_rank = OnResize::fail;
  /// If set, only names for which it returns true count, in the state and in the checkpoint alike.
  std::function<bool(std::string_view name)> filter = {};
  /// Patterns of entries that the checkpoint may lack. Those keep their values.
  std::vector<std::string> may_be_missing = {};
  std::vector<std::shared_ptr<const CheckpointAdapter>> adapters = {};
  ProgressCallback progress = {};
  /// The `cudaStream_t` whose work so far must end before the device tensors change; null for the default stream.
  void* stream = nullptr;
  /// Read large ranges that are not in the page cache with direct I/O, where the file system allows it.
  bool direct_io = true;
};

/// Collective. Fills `state` from `path`, whatever mesh saved it: a checkpoint, a safetensors file or folder, or a
/// plain HDF5 file. A checkpoint's bytes are checked against their checksums.
///
/// It throws the same `Error` on every rank. A mismatch throws before any of `state` changes. A failure while reading
/// leaves the tensors unspecified, and says so. Values and `Savable`s are set last.
RestoreReport restore(const std::filesystem::path& path, const State& state, const RestoreOptions& options = {});

}  // namespace meshckpt
