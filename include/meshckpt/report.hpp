#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace meshckpt {

/// How far this rank is with the tensor bytes that it writes or reads.
struct Progress {
  std::int64_t bytes_done = 0;
  std::int64_t bytes_total = 0;
};

/// Called on each rank that sets it, last with `bytes_done == bytes_total`. What it throws fails the call on all ranks.
/// It must not make collective calls.
using ProgressCallback = std::function<void(const Progress&)>;

/// What one rank did in a save or a restore.
struct Report {
  /// The stored size of the tensors saved or restored, over the whole job. Equal on all ranks.
  std::int64_t bytes = 0;
  /// Tensor bytes that this rank wrote to storage, or read from it.
  std::int64_t storage_bytes = 0;
  /// Bytes that this rank sent to other ranks.
  std::int64_t sent_bytes = 0;
  double seconds = 0;
  /// Where this rank's time went, by the name of the phase.
  std::map<std::string, double> phase_seconds = {};
  /// What carried the exchange: "mpi", "nccl" or "mpi+nccl".
  std::string transport = {};
};

struct SaveReport : Report {
  /// The writer that ran: "collective" or "direct".
  std::string writer = {};
  /// The stored size of the frozen tensors that were linked and not written, over the whole job.
  std::int64_t linked_bytes = 0;
  /// Why that writer ran, in words for people.
  std::string writer_reason = {};
};

/// The lists are sorted, and cover this rank's state.
struct RestoreReport : Report {
  /// Entries filled from the stored entry of the same name.
  std::vector<std::string> restored = {};
  /// Entries filled through an adapter.
  std::vector<std::string> adapted = {};
  /// Entries that kept their values.
  std::vector<std::string> kept = {};
  /// Stored entries that no rank used.
  std::vector<std::string> ignored = {};
};

}  // namespace meshckpt
