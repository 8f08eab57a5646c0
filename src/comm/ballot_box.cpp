#include "comm/ballot_box.hpp"

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/numbers.hpp"

namespace meshckpt::internal {

// A collective call cannot be cancelled, so MPI may yet write into these ballots.
BallotBox::~BallotBox() {
  if (in_flight_ == 0) return;
  static std::mutex mutex;
  static auto& left_open = *new std::list<OpenVote>();
  const std::scoped_lock lock(mutex);
  left_open.splice(left_open.end(), open_);
}

void BallotBox::cast(Ballot ballot) {
  OpenVote& vote = open_.emplace_back(OpenVote{std::move(ballot)});
  call_mpi("MPI_Iallreduce", MPI_Iallreduce, MPI_IN_PLACE, vote.ballot.data(), narrow<int>(vote.ballot.size()),
           MPI_INT64_T, MPI_MIN, *comm_, &vote.request);
  if (vote.request != MPI_REQUEST_NULL) ++in_flight_;
  comm_.set_pending(in_flight_ > 0);
}

bool BallotBox::has_result() {
  return poll(open_.front());
}

bool BallotBox::has_all_results() {
  return std::ranges::all_of(open_, [this](OpenVote& vote) { return poll(vote); });
}

Ballot BallotBox::take_result() {
  Ballot result = std::move(open_.front().ballot);
  open_.pop_front();
  return result;
}

bool BallotBox::poll(OpenVote& vote) {
  if (vote.request == MPI_REQUEST_NULL) return true;
  int finished = 0;
  call_mpi("MPI_Test", MPI_Test, &vote.request, &finished, MPI_STATUS_IGNORE);
  if (finished != 0) comm_.set_pending(--in_flight_ > 0);
  return finished != 0;
}

}  // namespace meshckpt::internal
