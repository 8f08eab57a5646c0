#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

namespace meshckpt {

/// How far this rank is with the tensor bytes that it writes or reads.
struct Progress {
  std::int64_t bytes_done = 0;
  std::int64_t bytes_total = 0;
  /// The sum of `bytes_total` over all ranks.
  std::int64_t job_bytes_total = 0;

  /// `auto [done, total] = progress` gives the first two fields, however many there are.
  template <std::size_t index>
  [[nodiscard]] std::int64_t& get() noexcept {
    return index == 0 ? bytes_done : bytes_total;
  }
  template <std::size_t index>
  [[nodiscard]] const std::int64_t& get() const noexcept {
    return index == 0 ? bytes_done : bytes_total;
  }
};

/// Called on each rank that sets it, last with `bytes_done == bytes_total`. What it throws fails the call on all ranks.
/// It must not make collective calls.
using ProgressCallback = std::function<void(const Progress&)>;

/// The rank that spent the longest in a phase.
struct Slowest {
  double seconds = 0;
  int rank = 0;
  std::string host = {};
};

/// What was used for one tuning option.
struct Setting {
  /// Spelled as for its environment variable: "4MiB".
  std::string value = {};
  /// Why, in words for people.
  std::string reason = {};
};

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
  /// What carried the exchange: "mpi", "nccl" or "mpi+nccl". In a Python job that MPI did not start, "ucx" stands
  /// for "mpi", or "none" if it has one process.
  std::string transport = {};
  /// For each phase of any rank, and for the "stall" of a `Checkpointer`'s save. Equal on all ranks.
  std::map<std::string, Slowest> slowest = {};
  /// By the name of the option, such as "alignment".
  std::map<std::string, Setting> settings = {};
  /// The GPU memory that the mesh holds on this rank: for packing, and what NCCL took when it started and connected.
  std::int64_t device_bytes = 0;
  /// Where it went or came from: "shared", or "local" for the local tier of a `Checkpointer`.
  std::string tier = "shared";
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

template <>
struct std::tuple_size<meshckpt::Progress> : std::integral_constant<std::size_t, 2> {};
template <std::size_t index>
struct std::tuple_element<index, meshckpt::Progress> {
  using type = std::int64_t;
};
