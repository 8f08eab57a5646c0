#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <vector>

#include "comm/mpi.hpp"

namespace meshckpt::internal {

/// Numbers, as many on every rank. Each is reduced to its minimum, so its complement gives the maximum.
using Ballot = std::vector<std::int64_t>;

/// Votes that no rank waits for: it casts a ballot, goes on with its work, and polls for the result.
/// For one thread at a time. It may end while votes are open.
class BallotBox {
 public:
  /// Collective, and blocks: call it within a `Phase`.
  explicit BallotBox(MPI_Comm parent) : comm_(Communicator::duplicate(parent)) {}
  ~BallotBox();
  BallotBox(const BallotBox&) = delete;
  BallotBox& operator=(const BallotBox&) = delete;

  [[nodiscard]] int rank() const noexcept { return comm_.rank(); }

  /// Collective, and does not wait.
  void cast(Ballot ballot);
  /// Cast and not yet taken.
  [[nodiscard]] std::size_t open() const noexcept { return open_.size(); }
  /// Whether the oldest open vote has its result.
  [[nodiscard]] bool has_result();
  /// Whether all open votes have theirs.
  [[nodiscard]] bool has_all_results();
  /// After `has_result`: closes the oldest vote.
  [[nodiscard]] Ballot take_result();

 private:
  struct OpenVote {
    Ballot ballot;
    MPI_Request request = MPI_REQUEST_NULL;
  };

  [[nodiscard]] bool poll(OpenVote& vote);

  Communicator comm_;
  /// A list, because MPI holds pointers into it.
  std::list<OpenVote> open_;
  /// How many of them MPI is not done with.
  std::size_t in_flight_ = 0;
};

}  // namespace meshckpt::internal
