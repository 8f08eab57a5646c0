#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "comm/ballot_box.hpp"
#include "meshckpt/error.hpp"

namespace meshckpt::internal {

/// Keeps the votes of a `BallotBox` moving while its owner polls nothing.
///
/// An engine advances a reduction only while it is polled. Without this, a rank that has cast its ballot and
/// gone back to work would hold up every other rank's result until it returns.
class VotePoller {
 public:
  /// Local. It polls only if `wanted`, if the engine allows threads and if the system has one to give.
  VotePoller(BallotBox& box, bool wanted);

  /// The only way to use the box while this lives. Throws what a poll has failed with, since that vote has no result.
  template <class Work>
  auto with_box(Work work) {
    const std::scoped_lock lock(mutex_);
    if (failure_) throw Error(*failure_);
    return work(box_);
  }

  /// Casts a ballot, and polls until it has its result.
  void cast(Ballot ballot);
  /// Ends the thread for good, as the destructor and the engine's end do.
  void stop() noexcept;

 private:
  void poll();

  BallotBox& box_;
  std::mutex mutex_;
  std::condition_variable wake_;
  /// Whether the thread waits for a cast, and not for its next poll.
  bool is_idle_ = false;
  bool stopping_ = false;
  std::optional<Error> failure_;
  std::thread thread_;
  /// Last, so that the thread ends before all that it uses.
  std::unique_ptr<BeforeEnd> stop_ = box_.group().before_end([this] { stop(); });
};

}  // namespace meshckpt::internal
