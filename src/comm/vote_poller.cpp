#include "comm/vote_poller.hpp"

#include <chrono>
#include <system_error>
#include <utility>

#include "base/errors.hpp"
#include "base/thread.hpp"

namespace meshckpt::internal {

VotePoller::VotePoller(BallotBox& box, bool wanted) : box_(box) {
  if (!wanted || !box.group().allows_threads()) return;
  try {
    thread_ = start_thread("meshckpt-votes", [this] { poll(); });
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): the owner's own calls still advance the votes
  }
}

void VotePoller::cast(Ballot ballot) {
  const bool was_idle = with_box([&](BallotBox& box) {
    box.cast(std::move(ballot));
    return std::exchange(is_idle_, false);
  });
  if (was_idle) wake_.notify_one();
}

void VotePoller::stop() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  if (thread_.joinable()) thread_.join();
}

void VotePoller::poll() {
  constexpr std::chrono::milliseconds pause{1};
  std::unique_lock lock(mutex_);
  FirstFailure failure;
  failure.attempt([&] {
    while (!wake_.wait_for(lock, pause, [this] { return stopping_; })) {
      is_idle_ = box_.has_all_results();
      wake_.wait(lock, [this] { return !is_idle_ || stopping_; });
    }
  });
  failure_ = failure.error();
}

}  // namespace meshckpt::internal
