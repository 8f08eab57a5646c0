#include "base/task.hpp"

#include <system_error>

#include "base/errors.hpp"
#include "base/thread.hpp"

namespace meshckpt::internal {

Task::Task(const char* name, const std::function<void()>& work) {
  const auto run = [this, work] {
    FirstFailure failure;
    failure.attempt(work);
    promise_.set_value(failure.error());
  };
  try {
    thread_ = start_thread(name, run);
  } catch (const std::system_error&) {
    // Other ranks count on this work, and could not be told that it never began.
    run();
  }
}

Task::~Task() {
  join();
}

void Task::join() {
  if (thread_.joinable()) thread_.join();
}

}  // namespace meshckpt::internal
