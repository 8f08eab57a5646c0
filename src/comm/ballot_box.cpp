#include "comm/ballot_box.hpp"

#include <algorithm>
#include <utility>

namespace meshckpt::internal {

void BallotBox::cast(Ballot ballot) {
  OpenVote& vote = open_.emplace_back(OpenVote{std::move(ballot)});
  vote.request = group_->reduce(vote.ballot, Reduction::minimum);
}

bool BallotBox::has_result() {
  return open_.front().request.has_finished();
}

bool BallotBox::has_all_results() {
  return std::ranges::all_of(open_, &Request::has_finished, &OpenVote::request);
}

Ballot BallotBox::take_result() {
  Ballot result = std::move(open_.front().ballot);
  open_.pop_front();
  return result;
}

}  // namespace meshckpt::internal
