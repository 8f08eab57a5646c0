#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <future>
#include <mutex>
#include <optional>

#include "base/task.hpp"
#include "engine/save/save_job.hpp"
#include "manager/policy/votes.hpp"
#include "manager/saving/staging.hpp"

namespace meshckpt::internal {

/// Stages a `SaveJob`'s chunks, and runs its driver, mostly on another thread. For the caller's thread.
///
/// If that thread may use MPI, it does everything in one stage. Otherwise there are two, writing and publishing, and
/// the barriers after them are the `Checkpointer`'s votes, or those of `finish`.
class BackgroundSave {
 public:
  /// All that it refers to must outlive the save.
  struct Setup {
    MeshContext& mesh;
    SaveJob& job;
    HostBuffer& staging_memory;
    std::optional<std::int64_t> max_staging_bytes;
    bool borrow = false;
    /// The background thread's own, or null if it may not use MPI.
    Channel* channel = nullptr;
    /// For the deadline's message.
    std::string action;
    /// On rank 0's background thread. The first may throw to refuse the commit.
    std::function<void()> before_publish;
    std::function<void()> after_publish;
    /// Collective, once the step is durable, with the time of that. On the background thread if that may use MPI.
    std::function<void(Channel&, Clock::time_point)> conclude;
  };

  /// Collective. Returns once the state is staged, or if it is borrowed, once nothing more needs the caller's thread.
  /// If it throws, the caller discards the job.
  BackgroundSave(Setup setup, const SaveOptions& options);

  [[nodiscard]] std::int64_t staged_bytes() const noexcept { return staging_.bytes(); }
  /// Not valid for a loan, which is none of the caller's memory.
  [[nodiscard]] std::shared_future<void> staged() const { return is_loan() ? std::shared_future<void>() : staged_; }

  /// Local. Puts in how far this rank is.
  void fill_in(Vote& vote) const;
  /// Local, but all ranks must give the same votes. Returns true once `finish` would not have to wait for work.
  [[nodiscard]] bool advance(const Vote& all);
  /// Collective. Waits until the step is durable, or throws, and the caller discards.
  void finish();

  /// Local. Returns once nothing more is read from the caller's memory, and its callback is not called again.
  void let_go() noexcept;
  /// Local. Whether it would still not be over once this rank's thread has ended.
  [[nodiscard]] bool needs_later_calls() const noexcept { return setup_.channel == nullptr; }
  /// Local, and not 0. Equal on two ranks if they are in the same stage of the same save.
  [[nodiscard]] std::int64_t position() const;
  /// Local. This rank's work in the current stage.
  [[nodiscard]] Task& task() const noexcept { return *task_; }

 private:
  class Sink;
  enum Stage : std::int64_t { writing = 1, publishing = 2 };

  [[nodiscard]] bool is_loan() const noexcept { return setup_.job.loan() != nullptr; }
  /// Whether nothing is staged, since the background thread can gather from a loan.
  [[nodiscard]] bool reads_in_place() const noexcept { return is_loan() && !needs_later_calls(); }
  void gather_in_save();
  void copy_in(const std::function<void()>& on_progress);
  void finish_staging(const std::function<void()>& on_progress);
  void write_staged_chunks(ChunkSink& writer, Watchdog::Watch& watch, const std::function<void()>& on_progress);
  void write_and_commit(Channel& channel);
  void write_alone();
  void start_publishing();
  void await_task(Channel& channel) const;

  Setup setup_;
  Staging staging_;
  std::mutex callback_mutex_;
  ProgressCallback callback_;
  ProgressMeter meter_;
  std::optional<Copier> copier_;
  /// A failure on the caller's thread is kept for the background thread's first barrier, which spares `save` one.
  FirstFailure failure_;
  std::promise<void> staged_promise_;
  std::shared_future<void> staged_ = staged_promise_.get_future();
  std::atomic<std::int64_t> heartbeats_ = 0;
  std::optional<Clock::time_point> durable_at_;
  Stage stage_ = writing;
  /// Last, so that the thread ends before all that it uses.
  std::unique_ptr<Task> task_;
};

}  // namespace meshckpt::internal
