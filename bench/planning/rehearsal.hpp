#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "bench/planning/cost.hpp"
#include "bench/planning/parallel_job.hpp"
#include "meshckpt/storage_options.hpp"
#include "plan/file_layout.hpp"
#include "plan/planner.hpp"

/// Plays all ranks of a job through the library's planner, in the order of engine/save_plan.cpp, restore_work.cpp and
/// distributed_plan.cpp. Messages are encoded and decoded, but not sent.
namespace meshckpt::bench {

/// One save or one restore.
struct Rehearsal {
  /// In order, each with the cost of its worst rank. All ranks wait for one another between phases.
  std::vector<std::pair<std::string, Cost>> phases;
  /// By rank, what it writes or reads.
  std::vector<std::int64_t> storage_bytes;
  /// The size of every write or read.
  std::vector<std::int64_t> transfers;
  /// Tensor bytes that go from one rank to another.
  std::int64_t exchanged_bytes = 0;
  /// The messages of planning itself that the busiest rank sends and receives.
  std::int64_t most_message_bytes = 0;
  std::int64_t most_planning_messages = 0;
  /// The same for the messages with tensor bytes.
  std::int64_t most_exchange_messages = 0;
  /// By rank: its writes or reads of tensors, and three calls for each file of them, to open, sync or check, and close
  /// it.
  std::vector<std::int64_t> file_calls;
  std::int64_t rounds = 0;

  /// No rank pays more.
  [[nodiscard]] Cost total() const;
};

/// What a save has settled before the blocks get their owners.
struct Settled {
  internal::Catalog catalog;
  internal::FileLayout layout;
  internal::Plan plan;
  std::vector<std::string> datasets;
  std::vector<int> nodes;
  internal::CrewRules crew_rules;
};

/// The part that saves and restores share, from the ranks' holdings to their rounds. Every planning rank is timed, and
/// `sampled_ranks` of each stage in their role as holders.
void rehearse_rounds(const ParallelJob& job, const Settled& settled, internal::Plan& plan,
                     const internal::PlanRules& rules, int sampled_ranks, Rehearsal& rehearsal);

[[nodiscard]] Rehearsal rehearse_save(const ParallelJob& job, const Settled& settled, const StorageOptions& storage,
                                      int sampled_ranks, Rehearsal begun);
[[nodiscard]] Rehearsal rehearse_restore(const ParallelJob& job, const Settled& settled, const StorageOptions& storage,
                                         int sampled_ranks);
/// The first phases of a save.
[[nodiscard]] Settled settle_layout(const ParallelJob& job, const StorageOptions& storage, Rehearsal& rehearsal);

}  // namespace meshckpt::bench
