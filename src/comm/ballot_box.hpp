#pragma once

#include <cstddef>
#include <cstdint>
#include <list>
#include <memory>
#include <vector>

#include "group/group.hpp"

namespace meshckpt::internal {

/// Numbers, as many on every rank. Each is reduced to its minimum, so its complement gives the maximum.
using Ballot = std::vector<std::int64_t>;

/// Votes that no rank waits for: it casts a ballot, goes on with its work, and polls for the result.
/// For one thread at a time. It may end while votes are open.
class BallotBox {
 public:
  /// Collective, and blocks: call it within a `Phase`.
  explicit BallotBox(Group& parent) : group_(parent.duplicate()) {}

  [[nodiscard]] const Group& group() const noexcept { return *group_; }
  [[nodiscard]] int rank() const noexcept { return group_->rank(); }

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
    Request request = {};
  };

  std::unique_ptr<Group> group_;
  /// A list, because the requests point into it.
  std::list<OpenVote> open_;
};

}  // namespace meshckpt::internal
