#include "device/idle_watch.hpp"

#include <memory>

#include "base/thread.hpp"

namespace meshckpt::internal {

bool IdleWatch::is_idle_by(Clock::time_point limit) {
  const auto ends_in_time = [&] { return waiter_.wait_until(limit) == std::future_status::ready; };
  if (waiter_.valid() && !ends_in_time()) return false;
  const auto wait = std::make_shared<std::packaged_task<void()>>([gpu = &gpu_] { gpu->wait_until_idle(); });
  waiter_ = wait->get_future();
  start_thread("meshckpt-idle", [wait] { (*wait)(); }).detach();
  if (!ends_in_time()) return false;
  waiter_.get();
  return true;
}

}  // namespace meshckpt::internal
