#pragma once

#include <cstdint>
#include <map>
#include <memory>

#include "comm/watchdog.hpp"
#include "group/carried/network.hpp"

namespace meshckpt::internal {

/// What a rank has learnt where the ranks met, such as in a framework's store.
struct Roster {
  int rank = 0;
  int size = 1;
  /// The same on all ranks, and known to nobody else.
  std::uint64_t secret = 0;
  /// On rank 0 all ranks. Elsewhere the rank's neighbours in the tree are enough: the rest comes down it, so that
  /// the meeting place need not serve all addresses to all ranks.
  std::map<int, Member> members;
};

/// Collective, under the deadline. The group of all ranks on the roster.
[[nodiscard]] std::unique_ptr<Group> join(std::unique_ptr<Carrier> carrier, const Roster& roster, Seconds deadline);

}  // namespace meshckpt::internal
