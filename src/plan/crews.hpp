#pragma once

#include <compare>
#include <cstdint>
#include <span>
#include <vector>

#include "plan/rank_set.hpp"

/// Which ranks write which files. A group's hosts are split into *crews*, each with files of its own.
///
/// `nodes` gives every rank a number that it shares with the others on its host.
namespace meshckpt::internal {

struct Crew {
  int number = 0;
  /// How many crews the group has.
  int count = 1;

  friend auto operator<=>(const Crew&, const Crew&) = default;  // NOLINT(modernize-use-nullptr)
};

/// What should not share a file, because it would take turns at it.
enum class Rivals { none, hosts, ranks };

/// Equal on all ranks. A limit of 0 is none.
struct CrewRules {
  /// For each group.
  int least_files = 1;
  bool may_add_files = false;
  Rivals rivals = Rivals::none;
  int most_per_node = 0;
  int most_per_file = 0;
};

struct Spread {
  int files = 1;
  /// No more than the files, or the hosts.
  int crews = 1;
};

/// For tensors of `bytes` in all.
[[nodiscard]] Spread choose_spread(const RankSet& group, std::int64_t bytes, std::span<const int> nodes,
                                   const CrewRules& rules);

/// The number of the crew, of `count`, that has one of the group's hosts.
[[nodiscard]] int crew_with_host(int node, const RankSet& group, int count, std::span<const int> nodes);

/// The ranks that write, sorted.
[[nodiscard]] std::vector<int> members_of(const RankSet& group, Crew crew, std::span<const int> nodes,
                                          const CrewRules& rules);

/// By rank, the member that writes in its place: one on its own host, if there is any.
[[nodiscard]] std::vector<int> delegates_among(std::span<const int> members, const RankSet& group,
                                               std::span<const int> nodes);

}  // namespace meshckpt::internal
