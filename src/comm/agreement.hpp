#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/wire.hpp"
#include "comm/ballot_box.hpp"
#include "comm/watchdog.hpp"

namespace meshckpt::internal {

/// A barrier, never blocking, after which all ranks go on or all throw the same error.
///
/// It is a series of votes that ends with the first in which every rank has arrived. A rank that is still at work votes
/// "not yet" now and then, and says whether it has got further. So a rank that waits can tell a slow job from a stuck
/// one, and the deadline counts only time in which no rank made progress.
class Agreement {
 public:
  /// Collective.
  Agreement(Group& parent, Watchdog::Watch& watch);

  /// For a rank that has not arrived: call it often.
  void pulse(bool progressed);

  /// `position` says where this rank is, and must be the same on all.
  void arrive(std::string position, const std::optional<Error>& failure);
  /// After `arrive`: whether all have arrived. Throws the failure of the lowest rank that had one.
  [[nodiscard]] bool test();

 private:
  enum class Stage { working, voting, hearing_size, hearing_text };
  /// The slots of a ballot.
  enum Slot : std::size_t { arrived, stalled, failed_rank, lowest_position, highest_position, slot_count };

  void vote(bool has_arrived);
  void count_votes(const Ballot& result);
  [[nodiscard]] bool is_speaker() const;
  void hear_size();
  void hear_text(std::int64_t bytes);
  [[noreturn]] void throw_verdict();

  BallotBox box_;
  Watchdog::Watch& watch_;
  Stage stage_ = Stage::working;
  Clock::time_point last_vote_ = Clock::now();
  bool progressed_ = false;

  std::string position_;
  std::optional<Error> failure_;
  /// After a bad vote: the rank that failed, or two that differ, and what each has said so far.
  std::vector<int> speakers_;
  std::vector<wire::Message> statements_;
};

}  // namespace meshckpt::internal
