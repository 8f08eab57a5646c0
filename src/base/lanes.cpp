#include "base/lanes.hpp"

#include <system_error>
#include <utility>

#include "base/errors.hpp"
#include "base/thread.hpp"

namespace meshckpt::internal {

struct Job::State {
  enum class Stage { waiting, running, ended };

  void run(std::size_t lane) {
    std::unique_lock lock(mutex);
    if (stage != Stage::waiting) return;
    stage = Stage::running;
    lock.unlock();
    failure.attempt([&] { work(lane); });
    lock.lock();
    stage = Stage::ended;
    lock.unlock();
    has_ended.notify_all();
  }

  Lanes::Work work;
  FirstFailure failure;
  std::mutex mutex;
  std::condition_variable has_ended;
  Stage stage = Stage::waiting;
};

Job& Job::operator=(Job&& other) noexcept {
  const Job replaced(std::move(*this));
  state_ = std::move(other.state_);
  return *this;
}

Job::~Job() {
  if (!state_) return;
  std::unique_lock lock(state_->mutex);
  state_->has_ended.wait(lock, [this] { return state_->stage != State::Stage::running; });
  state_->stage = State::Stage::ended;
}

bool Job::done(std::chrono::microseconds patience) const {
  if (!state_) return true;
  std::unique_lock lock(state_->mutex);
  const auto has_ended = [this] { return state_->stage == State::Stage::ended; };
  return patience.count() == 0 ? has_ended() : state_->has_ended.wait_for(lock, patience, has_ended);
}

void Job::finish() const {
  if (!state_) return;
  std::unique_lock lock(state_->mutex);
  state_->has_ended.wait(lock, [this] { return state_->stage == State::Stage::ended; });
  if (const auto& error = state_->failure.error()) throw Error(*error);
}

Job Lanes::give(Work work) {
  Job job;
  job.state_ = std::make_shared<Job::State>();
  job.state_->work = std::move(work);
  std::unique_lock lock(mutex_);
  if (waiting_.size() >= idle_ && threads_.size() < count_) {
    threads_.reserve(count_);
    try {
      threads_.push_back(start_thread(name_, [this, lane = threads_.size()] { serve(lane); }));
    } catch (const std::system_error&) {
      count_ = threads_.size();
    }
  }
  if (threads_.empty()) {
    lock.unlock();
    job.state_->run(0);
    return job;
  }
  waiting_.push_back(job.state_);
  lock.unlock();
  wake_.notify_one();
  return job;
}

void Lanes::join() noexcept {
  {
    const std::scoped_lock lock(mutex_);
    is_ending_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
  threads_.clear();
  is_ending_ = false;
}

void Lanes::serve(std::size_t lane) {
  std::unique_lock lock(mutex_);
  while (true) {
    ++idle_;
    wake_.wait(lock, [this] { return is_ending_ || !waiting_.empty(); });
    --idle_;
    if (waiting_.empty()) return;
    const std::shared_ptr<Job::State> next = std::move(waiting_.front());
    waiting_.pop_front();
    lock.unlock();
    next->run(lane);
    lock.lock();
  }
}

}  // namespace meshckpt::internal
