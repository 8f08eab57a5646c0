#include "comm/agreement.hpp"

#include <limits>
#include <tuple>

#include "base/hash.hpp"
#include "base/numbers.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::int64_t nobody = std::numeric_limits<std::int64_t>::max();
/// A position's hash sits above the rank in one number, so that a minimum also tells who gave it.
constexpr int rank_bits = 24;
constexpr std::int64_t rank_mask = (std::int64_t{1} << rank_bits) - 1;
constexpr std::int64_t hash_mask = nobody & ~rank_mask;

struct ErrorFields {
  ErrorCode code = ErrorCode::internal;
  std::string cause;
  std::string subject;
  std::string action;

  static auto fields(auto& s) { return std::tie(s.code, s.cause, s.subject, s.action); }
};

}  // namespace

Agreement::Agreement(MPI_Comm parent, Watchdog::Watch& watch, Seconds deadline)
    : comm_(Communicator::duplicate(parent)), watch_(watch), pulse_interval_(deadline / 8) {}

void Agreement::pulse(bool progressed) {
  progressed_ = progressed_ || progressed;
  if (stage_ != Stage::working) return;
  if (request_ != MPI_REQUEST_NULL) {
    if (finish_request() && ballot_[stalled] == 0) watch_.feed();
  } else if (Clock::now() - last_vote_ > pulse_interval_) {
    vote(false);
  }
}

void Agreement::arrive(std::string position, const std::optional<Error>& failure) {
  position_ = std::move(position);
  failure_ = failure;
  progressed_ = true;
  stage_ = Stage::voting;
  // Otherwise our own "not yet" is still out, and `test` votes again once it is counted.
  if (request_ == MPI_REQUEST_NULL) vote(true);
}

bool Agreement::test() {
  while (finish_request()) {
    switch (stage_) {
      case Stage::working:
        return true;
      case Stage::voting:
        if (count_votes()) return true;
        break;
      case Stage::hearing_size:
        statements_.back().resize(statement_bytes_);
        call_mpi("MPI_Ibcast", MPI_Ibcast, statements_.back().data(), narrow<int>(statement_bytes_), MPI_BYTE,
                 speakers_[statements_.size() - 1], *comm_, &request_);
        stage_ = Stage::hearing_text;
        break;
      case Stage::hearing_text:
        if (statements_.size() == speakers_.size()) throw_verdict();
        hear_next_speaker();
        break;
    }
  }
  return false;
}

void Agreement::vote(bool has_arrived) {
  const auto hash = static_cast<std::int64_t>(checksum(position_));
  ballot_[arrived] = has_arrived ? 1 : 0;
  ballot_[stalled] = std::exchange(progressed_, false) ? 0 : 1;
  ballot_[failed_rank] = failure_ ? comm_.rank() : nobody;
  ballot_[lowest_position] = (hash & hash_mask) | comm_.rank();
  ballot_[highest_position] = (~hash & hash_mask) | comm_.rank();
  last_vote_ = Clock::now();
  call_mpi("MPI_Iallreduce", MPI_Iallreduce, MPI_IN_PLACE, ballot_.data(), int{slot_count}, MPI_INT64_T, MPI_MIN,
           *comm_, &request_);
  comm_.set_pending(true);
}

bool Agreement::finish_request() {
  int finished = 0;
  call_mpi("MPI_Test", MPI_Test, &request_, &finished, MPI_STATUS_IGNORE);
  comm_.set_pending(finished == 0);
  return finished != 0;
}

bool Agreement::count_votes() {
  if (ballot_[stalled] == 0) watch_.feed();
  if (ballot_[arrived] == 0) {
    vote(true);
    return false;
  }
  if (ballot_[failed_rank] != nobody) {
    speakers_ = {static_cast<int>(ballot_[failed_rank])};
  } else if ((ballot_[lowest_position] & hash_mask) != (~ballot_[highest_position] & hash_mask)) {
    const auto one = static_cast<int>(ballot_[lowest_position] & rank_mask);
    const auto other = static_cast<int>(ballot_[highest_position] & rank_mask);
    speakers_ = {std::min(one, other), std::max(one, other)};
  } else {
    stage_ = Stage::working;
    return true;
  }
  statements_.clear();
  hear_next_speaker();
  return false;
}

void Agreement::hear_next_speaker() {
  const int speaker = speakers_[statements_.size()];
  wire::Message& statement = statements_.emplace_back();
  if (speaker == comm_.rank()) {
    statement =
        failure_
            ? wire::encode(ErrorFields{failure_->code(), failure_->cause(), failure_->subject(), failure_->action()})
            : wire::encode(position_);
  }
  statement_bytes_ = std::ssize(statement);
  call_mpi("MPI_Ibcast", MPI_Ibcast, &statement_bytes_, 1, MPI_INT64_T, speaker, *comm_, &request_);
  stage_ = Stage::hearing_size;
}

void Agreement::throw_verdict() {
  stage_ = Stage::working;
  if (speakers_.size() == 1) {
    auto error = wire::decode<ErrorFields>(statements_[0]);
    throw Error(error.code, std::move(error.cause), std::move(error.subject), speakers_[0], std::move(error.action));
  }
  // With an action of its own, so that ranks in different calls do not each add theirs.
  throw Error(ErrorCode::invalid_argument,
              fmt::format("the ranks disagree, but must make the same collective calls with the same arguments\n"
                          "  rank {} is at {}\n  rank {} is at {}",
                          speakers_[0], wire::decode<std::string>(statements_[0]), speakers_[1],
                          wire::decode<std::string>(statements_[1])),
              {}, -1, "go on");
}

}  // namespace meshckpt::internal
