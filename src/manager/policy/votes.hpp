#pragma once

#include <cstddef>
#include <cstdint>

#include "comm/ballot_box.hpp"
#include "comm/mesh_context.hpp"
#include "comm/vote_poller.hpp"

namespace meshckpt::internal {

/// What one rank has to say in one call of a `Checkpointer`, or what all have said.
struct Vote {
  enum class Call : std::int64_t { poll, wait, save, forced_save };

  /// These two must be equal on all ranks.
  Call call = Call::poll;
  std::int64_t step = 0;
  /// The flags count if they are set on any rank.
  bool preempted = false;
  bool clock_due = false;
  bool wants_save = false;
  bool has_metric = false;
  bool policy_failed = false;
  bool stage_failed = false;
  bool local_clock_due = false;
  bool wants_local_save = false;
  bool local_is_busy = false;
  /// How many stages of background saves are over. The least counts.
  std::int64_t stages_done = 0;
};

/// The one agreement that runs through all calls of a `Checkpointer`: a vote is cast in one call and counted in a later
/// one, so that a call that does not save is no barrier. For the caller's thread.
class Votes {
 public:
  /// Collective. `outlast_calls` says whether votes stay open between the caller's calls.
  Votes(MeshContext& mesh, bool outlast_calls);

  /// Collective, and does not wait.
  void cast(const Vote& vote);
  /// Cast and not yet counted.
  [[nodiscard]] std::size_t open() {
    return poller_.with_box([](BallotBox& box) { return box.open(); });
  }
  /// Waits for the oldest open vote. Throws `invalid_argument` if the ranks cast it in different calls.
  [[nodiscard]] Vote count();
  /// Local. Whether MPI is done with all open votes, so that this object may end.
  [[nodiscard]] bool quiet() {
    return poller_.with_box([](BallotBox& box) { return box.has_all_results(); });
  }
  /// Local. From now on, votes advance only in the caller's own calls.
  void stop_polling() noexcept { poller_.stop(); }

 private:
  MeshContext& mesh_;
  BallotBox box_;
  VotePoller poller_;
};

}  // namespace meshckpt::internal
