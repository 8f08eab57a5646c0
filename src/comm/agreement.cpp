#include "comm/agreement.hpp"

#include <cstring>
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

Agreement::Agreement(Group& parent, Watchdog::Watch& watch) : box_(parent), watch_(watch) {}

void Agreement::pulse(bool progressed) {
  progressed_ = progressed_ || progressed;
  if (stage_ != Stage::working) return;
  if (box_.open() > 0 && box_.has_result() && box_.take_result()[stalled] == 0) watch_.feed();
  if (box_.open() == 0 && Clock::now() - last_vote_ > watch_.deadline() / 8) vote(false);
}

void Agreement::arrive(std::string position, const std::optional<Error>& failure) {
  position_ = std::move(position);
  failure_ = failure;
  progressed_ = true;
  stage_ = Stage::voting;
  // Otherwise our own "not yet" is still out, and `test` votes again once it is counted.
  if (box_.open() == 0) vote(true);
}

bool Agreement::test() {
  while (stage_ != Stage::working && box_.has_result()) {
    const Ballot result = box_.take_result();
    if (stage_ == Stage::voting) {
      count_votes(result);
    } else if (stage_ == Stage::hearing_size) {
      hear_text(result.front());
    } else {
      std::memcpy(statements_.back().data(), result.data(), statements_.back().size());
      if (statements_.size() == speakers_.size()) throw_verdict();
      hear_size();
    }
  }
  return stage_ == Stage::working;
}

void Agreement::vote(bool has_arrived) {
  const auto hash = static_cast<std::int64_t>(checksum(position_));
  Ballot ballot(slot_count);
  ballot[arrived] = has_arrived ? 1 : 0;
  ballot[stalled] = std::exchange(progressed_, false) ? 0 : 1;
  ballot[failed_rank] = failure_ ? box_.rank() : nobody;
  ballot[lowest_position] = (hash & hash_mask) | box_.rank();
  ballot[highest_position] = (~hash & hash_mask) | box_.rank();
  last_vote_ = Clock::now();
  box_.cast(std::move(ballot));
}

void Agreement::count_votes(const Ballot& result) {
  if (result[stalled] == 0) watch_.feed();
  if (result[arrived] == 0) return vote(true);
  if (result[failed_rank] != nobody) {
    speakers_ = {static_cast<int>(result[failed_rank])};
  } else if ((result[lowest_position] & hash_mask) != (~result[highest_position] & hash_mask)) {
    const auto one = static_cast<int>(result[lowest_position] & rank_mask);
    const auto other = static_cast<int>(result[highest_position] & rank_mask);
    speakers_ = {std::min(one, other), std::max(one, other)};
  } else {
    stage_ = Stage::working;
    return;
  }
  statements_.clear();
  hear_size();
}

bool Agreement::is_speaker() const {
  return speakers_[statements_.size() - 1] == box_.rank();
}

// A statement travels as votes too: the others cast the largest number, so the speaker's is the minimum.
void Agreement::hear_size() {
  wire::Message& statement = statements_.emplace_back();
  if (is_speaker()) {
    statement =
        failure_
            ? wire::encode(ErrorFields{failure_->code(), failure_->cause(), failure_->subject(), failure_->action()})
            : wire::encode(position_);
  }
  box_.cast({is_speaker() ? std::ssize(statement) : nobody});
  stage_ = Stage::hearing_size;
}

void Agreement::hear_text(std::int64_t bytes) {
  statements_.back().resize(bytes);
  Ballot words(ceil_div(bytes, sizeof(std::int64_t)), nobody);
  if (is_speaker()) std::memcpy(words.data(), statements_.back().data(), bytes);
  box_.cast(std::move(words));
  stage_ = Stage::hearing_text;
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
