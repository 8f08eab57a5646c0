#pragma once

#include <sys/types.h>

#include <cstdint>
#include <exception>
#include <future>
#include <memory>
#include <optional>
#include <vector>

#include "manager/local/local_tier.hpp"
#include "manager/policy/policy_rules.hpp"
#include "manager/policy/preemption.hpp"
#include "manager/policy/votes.hpp"
#include "manager/run/callers_state.hpp"
#include "manager/run/run_owner.hpp"
#include "manager/run/run_reader.hpp"
#include "manager/run/start_source.hpp"
#include "manager/saving/saver.hpp"
#include "meshckpt/checkpointer.hpp"

namespace meshckpt::internal {

/// What a `Checkpointer` is: see there for the contracts. manager.cpp decides, manager_tiers.cpp joins the two
/// tiers, and manager_lifetime.cpp opens and ends.
///
/// Ranks never act on what they alone know. That goes into a vote, and only counted votes change the members below,
/// so all ranks take the same branch in every call.
class Manager : public std::enable_shared_from_this<Manager> {
 public:
  /// `start_from` is the Python package's option, which restores from there itself.
  Manager(const Mesh& mesh, const CheckpointerOptions& options, const std::filesystem::path& start_from = {});
  [[nodiscard]] static Checkpointer wrap(std::shared_ptr<Manager> manager) { return Checkpointer(std::move(manager)); }
  [[nodiscard]] static Manager& of(Checkpointer& checkpointer) noexcept { return *checkpointer.manager_; }

  void prepare(const StateProvider& provider);
  bool save(std::int64_t step, const StateProvider& provider, const StepOptions& options);
  std::optional<std::int64_t> restore(const MakeStateFor& make_state, const RestoreOptions& options);
  std::optional<std::int64_t> restore_next(const MakeStateFor& make_state, Seconds timeout,
                                           const RestoreOptions& options);
  void roll_back(std::int64_t step);
  bool poll();
  void wait();

  /// Collective. Whether either tier has a step, even a damaged one. It waits for the saves in flight.
  [[nodiscard]] bool has_steps();
  /// Collective. Looks at `start_from`.
  [[nodiscard]] StartSource find_start(std::optional<std::int64_t> step);
  /// Local, once the state is filled from there.
  void note_start(std::int64_t step);

  void close();
  void abandon() noexcept;
  /// What the destructor of a `Checkpointer` does.
  void end() noexcept;

  [[nodiscard]] const RunReader& run() const noexcept { return run_; }
  [[nodiscard]] BackgroundSave* in_flight() const noexcept { return saver_ ? saver_->background() : nullptr; }
  [[nodiscard]] PreemptionSources& preemption() noexcept { return preemption_; }
  [[nodiscard]] bool preempted() const noexcept { return preempted_; }
  [[nodiscard]] const std::optional<StepReport>& last_report() const noexcept { return last_report_; }
  [[nodiscard]] const std::optional<RestoreReport>& last_restore_report() const noexcept { return last_restore_; }
  [[nodiscard]] std::optional<StepReport> last_local_report() const;
  [[nodiscard]] std::vector<std::int64_t> local_steps() const;
  /// Of the saves in flight that read the caller's memory.
  [[nodiscard]] std::vector<std::shared_future<void>> stagings() const;
  /// After `close`: a local step that was newer than all shared ones, but not whole.
  [[nodiscard]] std::optional<std::int64_t> lost_local_step() const noexcept { return lost_local_step_; }

 private:
  /// Where the run stands, as if the save in flight had succeeded.
  struct Marks {
    std::optional<std::int64_t> latest;
    /// The step that was just saved or restored.
    std::optional<std::int64_t> current;
    BestMetrics best;
  };
  enum class Status { open, abandoned, closed };

  void require_open() const;
  void require_writer(std::string_view call) const;

  /// Counts the votes that are due, and casts this call's.
  void vote(Vote mine);
  /// Counts until `left_open` votes are left, acts on them, and returns the last.
  Vote count_votes(std::size_t left_open);
  /// The policy's rules that need a vote in this very call, and this rank's failure in them.
  std::optional<Error> ask_policy(Vote& mine, const Metrics& metrics);
  [[nodiscard]] bool is_in_order(std::int64_t step) const;
  void require_in_order(std::int64_t step);
  struct Tiers {
    bool shared = false;
    bool local = false;
  };
  void start_save(std::int64_t step, const StateProvider& provider, const StepOptions& options, const Metrics& watched,
                  Tiers tiers);
  void finish_save();
  /// Local. Waits for the hooks and for retention.
  void await_aftermath(Watchdog::Watch& watch, const Hooks::Pulse& pulse);
  void answer_preemption(std::int64_t step);

  std::optional<std::int64_t> adopt(std::optional<RestoredStep> restored);
  /// Collective, when no sweep runs. Takes the latest step and the records from the run folder.
  void reload_marks();
  void restart_clock();

  /// Collective, before `step` is saved in either tier. Records where this writer goes on from, if that is news.
  void enter_line(std::int64_t step);
  /// Collective. Voids all local steps after `step`.
  void end_lines_after(std::int64_t step);
  /// Collective. False if the run folder has `step`, or no host has. Throws if a shared step is later.
  [[nodiscard]] bool is_local_way_back(std::int64_t step);
  void drain_and_free();

  void release();
  void leak_in_forked_child() noexcept;
  void close_quietly() noexcept;
  void before_finalize() noexcept;
  void join_last_threads();
  [[nodiscard]] bool may_be_destroyed();
  /// Keeps this alive while its thread or its votes are busy, and destroys those kept earlier that no longer are.
  static void park(std::shared_ptr<Manager> manager);
  /// Collective. Finishes a save to this folder that all of these ranks, and no others, have abandoned at one point.
  void finish_abandoned_save();

  Mesh handle_;
  MeshContext& mesh_;
  /// Apart from the mesh's, since an abandoned save may outlive what the callback refers to.
  Logger log_;
  CheckpointerOptions options_;
  std::filesystem::path start_from_;
  const PolicyRules& policy_;
  PreemptionSources preemption_;
  RunReader run_;
  std::optional<Votes> votes_;
  /// These two are on rank 0 of a writer.
  std::unique_ptr<Hooks> hooks_;
  std::unique_ptr<RunOwner> owner_;
  /// Null without `options_.local.dir`.
  std::unique_ptr<LocalTier> local_;
  std::unique_ptr<Saver> saver_;

  Marks marks_;
  Marks marks_before_save_;
  /// Until the run folder records it: the step that the next save goes on from, or -1.
  std::optional<std::int64_t> goes_on_from_ = -1;
  /// The latest shared step whose save has begun on this line, even if it failed.
  std::int64_t shared_step_begun_ = -1;
  /// A restore has passed such a step, and the run folder lacks it.
  bool owes_shared_step_ = false;
  std::optional<std::int64_t> lost_local_step_;
  std::optional<std::int64_t> evaluator_cursor_;
  Clock::time_point clock_started_ = Clock::now();
  bool clock_due_ = false;
  bool preempting_ = false;
  bool preempted_ = false;
  std::optional<StepReport> last_report_;
  std::optional<RestoreReport> last_restore_;

  Status status_ = Status::open;
  /// The last vote found the ranks in different calls, so none of them can count on the others to close.
  bool out_of_step_ = false;
  pid_t process_;
  int exceptions_at_birth_ = std::uncaught_exceptions();
  /// Last, so that it runs before the communicators above are freed.
  std::unique_ptr<BeforeEnd> hook_;
};

}  // namespace meshckpt::internal
