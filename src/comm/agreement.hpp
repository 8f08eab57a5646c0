#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/wire.hpp"
#include "comm/mpi.hpp"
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
  Agreement(MPI_Comm parent, Watchdog::Watch& watch, Seconds deadline);

  /// For a rank that has not arrived: call it often.
  void pulse(bool progressed);

  /// `position` says where this rank is, and must be the same on all.
  void arrive(std::string position, const std::optional<Error>& failure);
  /// After `arrive`: whether all have arrived. Throws the failure of the lowest rank that had one.
  [[nodiscard]] bool test();
  /// Whether MPI still writes into this object.
  [[nodiscard]] bool is_open() const noexcept { return request_ != MPI_REQUEST_NULL; }

 private:
  enum class Stage { working, voting, hearing_size, hearing_text };
  /// The slots of a ballot. Each is reduced to its minimum.
  enum Slot : std::size_t { arrived, stalled, failed_rank, lowest_position, highest_position, slot_count };

  void vote(bool has_arrived);
  [[nodiscard]] bool finish_request();
  [[nodiscard]] bool count_votes();
  void hear_next_speaker();
  [[noreturn]] void throw_verdict();

  Communicator comm_;
  Watchdog::Watch& watch_;
  Seconds pulse_interval_;
  Stage stage_ = Stage::working;
  MPI_Request request_ = MPI_REQUEST_NULL;
  Clock::time_point last_vote_ = Clock::now();
  bool progressed_ = false;
  std::array<std::int64_t, slot_count> ballot_{};

  std::string position_;
  std::optional<Error> failure_;
  /// After a bad vote: the rank that failed, or two that differ, and what each has said so far.
  std::vector<int> speakers_;
  std::vector<wire::Message> statements_;
  std::int64_t statement_bytes_ = 0;
};

}  // namespace meshckpt::internal
