#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "manager/local/local_save.hpp"
#include "manager/local/local_search.hpp"
#include "manager/policy/policy_rules.hpp"
#include "manager/policy/votes.hpp"
#include "manager/run/run_reader.hpp"

namespace meshckpt::internal {

/// The local tier of one `Checkpointer`: when it saves, and its save in flight. For the caller's thread.
/// Apart from the slots, all that it keeps is the same on all ranks. No failure of a host's folder is thrown.
class LocalTier {
 public:
  /// Collective. `options` must outlive this. With `has_threads`, saves run in the background.
  LocalTier(MeshContext& mesh, const CheckpointerOptions& options, Logger log, bool has_threads);
  LocalTier(const LocalTier&) = delete;
  LocalTier& operator=(const LocalTier&) = delete;
  ~LocalTier() = default;

  [[nodiscard]] const PolicyRules& policy() const noexcept { return policy_; }
  /// Local. Puts in this rank's clock, and how far its save is.
  void fill_in(Vote& mine) const;
  /// Local, for every counted vote.
  void note(const Vote& all);
  /// `is_wanted` is the vote of the policy's functions.
  [[nodiscard]] bool is_due(std::int64_t step, bool is_wanted) const;
  /// The step that was last saved here, or restored from either tier.
  [[nodiscard]] std::optional<std::int64_t> current() const noexcept { return current_; }

  /// Local, with no save in flight. From now on it saves on the last line of `lineage`.
  void follow(const Lineage& lineage);
  /// Collective, with no save in flight.
  void prepare(const State& state);
  /// Collective, with no save in flight. It throws only for a bad state. If it `lends`, it returns the step for the
  /// shared tier to save, unless it could not take it.
  std::optional<Loan> start(const State& state, const SaveOptions& options, Clock::time_point began, SharedMarks shared,
                            bool lends);
  /// Local. Each waits for the save in flight, if there is one. The first tells the ranks that wait for this one.
  void finish();
  void join();
  /// Local. Lets go of all memory, and leaves the files. Afterwards it can only search.
  void release();
  [[nodiscard]] const LocalSave* in_flight() const noexcept { return save_.get(); }
  [[nodiscard]] const std::optional<StepReport>& last_report() const noexcept { return last_report_; }

  /// Collective.
  [[nodiscard]] LocalSearch search() const;
  /// Collective. For one restore.
  [[nodiscard]] FindLocalStep finder() const;
  /// Local. Makes `step` the current one, and restarts the clock.
  void stand_at(std::int64_t step);
  /// Collective, at the end of a writer that still has the run folder. Deletes what `durable` makes needless.
  void free_up_to(std::int64_t durable, const Lineage& lineage);

 private:
  void warn_of_hosts();
  void plan_for(const StateEntries& state, const SaveOptions& options);
  void log_saved(const StepReport& report);
  void warn_of_drop(std::int64_t step, const Error& failure);

  MeshContext& mesh_;
  const CheckpointerOptions& options_;
  const PolicyRules& policy_;
  Logger log_;
  std::unique_ptr<Channel> background_channel_;
  std::vector<int> folders_;
  std::optional<SlotPool> slots_;
  HostBuffer scratch_memory_;
  std::shared_ptr<const LocalPlan> plan_;
  bool has_planned_ = false;

  std::optional<std::int64_t> current_;
  Clock::time_point clock_started_ = Clock::now();
  bool clock_due_ = false;
  std::optional<StepReport> last_report_;
  /// Touched by the thread that does the save.
  std::uint64_t dropped_in_a_row_ = 0;
  /// Last, so that its thread ends before all that it uses.
  std::unique_ptr<LocalSave> save_;
};

}  // namespace meshckpt::internal
