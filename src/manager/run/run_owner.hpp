#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/logger.hpp"
#include "base/task.hpp"
#include "comm/watchdog.hpp"
#include "manager/run/hooks.hpp"
#include "manager/run/lineage.hpp"
#include "manager/run/retention.hpp"
#include "manager/run/writer_claim.hpp"

namespace meshckpt::internal {

/// The right to change a run folder, held by rank 0 of the newest writing job. It needs no MPI.
/// Apart from `check`, it is for one thread at a time, and only the constructor calls HDF5.
class RunOwner {
 public:
  /// Called between the parts of a long job.
  using Heartbeat = std::function<void()>;

  /// Takes `dir` over, and clears up after earlier writers. Their unfinished saves go, so none of them can commit.
  RunOwner(std::filesystem::path dir, Retention rules, Hooks& hooks, Logger log, Watchdog& watchdog,
           const Heartbeat& heartbeat);

  /// What this writer's note says.
  [[nodiscard]] const std::string& id() const noexcept { return claim_.id(); }

  /// Throws `conflict` if a later writer has taken the folder over.
  void check() const { claim_.check(is_long_run_); }
  /// `check`, and then clears up after a save or a roll-back that has failed half way.
  void prepare_to_save(const Heartbeat& heartbeat);

  /// For any thread, before a writer's first save and before a roll-back. Voids the local steps after `step`.
  [[nodiscard]] Lineage continue_from(std::int64_t step, bool begins_line) const;

  /// Starts the hooks, and retention once the sweep before has ended, on other threads. A failure there is a warning.
  void after_commit(const Metadata& committed);
  /// On any thread, after `after_commit`. Logs the save, and only then what retention has deleted because of it.
  void log_saved(const LogRecord& saved);
  /// When it is idle, and the hooks too. Starts a sweep for the steps that the last one has spared for them, if any.
  void sweep_spared_steps();
  /// Between saves: this one has failed, but storage that stayed down may have kept it from being taken back. If so,
  /// retention counts it from the next commit on.
  void doubt(const Metadata& failed) { doubted_[failed.step.value()] = failed; }
  /// Whether no sweep is running, now or within `patience`.
  [[nodiscard]] bool idle(std::chrono::milliseconds patience) const { return !sweep_ || sweep_->done(patience); }

  /// Waits until the sweep and its thread have ended.
  void join_sweep() { sweep_.reset(); }

  /// The newest step that retention will keep beside `next`, if any.
  [[nodiscard]] std::optional<std::int64_t> step_kept_before(const Metadata& next) const;

  /// These four are for when it is idle.
  [[nodiscard]] const GoodSteps& good_steps() const noexcept { return good_; }
  void roll_back(std::int64_t step, const Heartbeat& heartbeat);
  /// Returns the new name.
  std::filesystem::path set_aside(std::int64_t step);
  /// Tells batch scripts that `step` answered a preemption.
  void note_preemption(std::int64_t step) const;

 private:
  void clear(const std::filesystem::path& leftover) const;
  void clear_leftovers(const Heartbeat& heartbeat) const;
  void finish_roll_back(const Heartbeat& heartbeat);
  void or_warn(const std::function<void()>& work) const;
  void start_sweep();
  void sweep();
  /// What the log is to say of a step that is about to go.
  [[nodiscard]] LogRecord record_of_deleting(const StepFolder& folder) const;
  void log_deleted(const LogRecord& deleted);
  [[nodiscard]] Sweep plan_next_sweep();

  std::filesystem::path dir_;
  Retention rules_;
  Hooks& hooks_;
  Logger log_;
  Watchdog& watchdog_;
  WriterClaim claim_;
  std::atomic<bool> is_long_run_ = false;
  /// Between the sweep, which erases, and `step_kept_before`.
  mutable std::mutex good_mutex_;
  GoodSteps good_;
  GoodSteps doubted_;
  std::mutex log_mutex_;
  bool save_is_logged_ = true;
  std::vector<LogRecord> unlogged_deletions_;
  std::size_t sweeps_unlisted_ = 0;
  bool has_spared_steps_ = false;
  bool roll_back_failed_ = false;
  std::optional<Task> sweep_;
};

}  // namespace meshckpt::internal
