#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "meshckpt/log.hpp"
#include "meshckpt/mesh.hpp"
#include "meshckpt/policy.hpp"
#include "meshckpt/report.hpp"
#include "meshckpt/restore.hpp"
#include "meshckpt/save.hpp"
#include "meshckpt/state.hpp"

namespace meshckpt {

namespace internal {
class Manager;
}

/// As `keep_last_n`, keeps every step.
inline constexpr std::int64_t keep_all = std::numeric_limits<std::int64_t>::max();

/// Gets a step that has become durable, and its folder.
using DurableCallback = std::function<void(std::int64_t step, const std::filesystem::path& path)>;

/// The local tier: steps in the hosts' own memory or on their disks, with copies on other hosts.
struct LocalOptions {
  /// A folder that each host has for itself, such as /dev/shm. It must exist. Empty turns the tier off.
  std::filesystem::path dir = {};
  /// Any policy but `best_metric`.
  SavePolicy save_policy = {};
  /// Each block lies on this many hosts, so a step outlives the loss of one fewer.
  int copies = 2;
  /// At least 1.
  std::int64_t keep_last_n = 2;
};

/// All ranks must give the same, except for `max_staging_bytes`, `handle_signals`, `preempt_at`, the two hooks, and
/// which folder `local.dir` names.
struct CheckpointerOptions {
  /// The run folder. A writer makes it if need be.
  std::filesystem::path dir = {};
  SavePolicy save_policy = {};

  /// Retention: a step stays if any of these five rules keeps it. The newest `keep_last_n` steps, at least 1.
  std::int64_t keep_last_n = 2;
  /// The oldest step, then each that lies at least this far past the last one so kept. 0 turns a rule off.
  std::int64_t keep_every_n_steps = 0;
  /// Multiples of this.
  std::int64_t keep_period = 0;
  /// The oldest step, then each that was saved at least this long after the last one so kept.
  double keep_every_n_seconds = 0;
  KeepBest keep_best = KeepBest();  // with "= {}", GCC 12 warns falsely in every caller

  /// `save` returns once the state is copied to staging memory, and a thread writes it. If false, once it is durable.
  bool background = true;
  /// A background save does not wait for that copy. The caller calls `wait_until_staged` before changing the tensors.
  bool borrow = false;
  /// The most staging memory of this rank. What does not fit is written before `save` returns.
  std::optional<std::int64_t> max_staging_bytes = {};
  /// These three are as in `SaveOptions`.
  Writer writer = Writer::automatic;
  bool check_replicas = false;
  StorageOptions storage = StorageOptions();  // as for `keep_best`

  /// For evaluators: changes nothing in `dir`, which need not exist yet, and does not disturb the job that writes it.
  bool read_only = false;

  /// Takes SIGUSR1 or SIGTERM on any rank as a preemption. `close` puts the earlier handlers back.
  bool handle_signals = false;
  /// Takes this time, on any rank, as a preemption.
  std::optional<std::chrono::system_clock::time_point> preempt_at = {};
  /// Ranks start to agree on signals, clocks and background failures in one call of `save` or `poll`, and finish this
  /// many calls later. More tolerates more skew between ranks; 0 waits for all ranks in every call.
  int agreement_lag = 1;

  /// The most steps that share one file of the tensors marked `Tensor::frozen`: one writes it, and the others hard-link
  /// it if their checksums show no change. No step shares it with the step that is kept before it. 1 never links.
  std::int64_t rewrite_frozen_every = 10;

  /// Hooks for each step that becomes durable. Those of rank 0 run, on a thread of their own and for one step at a
  /// time, and retention spares the step until they have ended. A failure is a warning. `wait` and `close` wait for
  /// them, under the deadline. The callback must not call this `Checkpointer`, or make collective calls.
  DurableCallback on_durable = {};
  /// A program and its arguments, to which the step's folder is added as the last. No shell reads them.
  std::vector<std::string> on_durable_command = {};

  /// Local saves follow `background` and `borrow` at `MPI_THREAD_MULTIPLE`, and below it end within `save`. A failure
  /// of theirs is a warning, and drops that local step.
  LocalOptions local = LocalOptions();  // as for `keep_best`
};

/// For one call of `Checkpointer::save`.
struct StepOptions {
  /// Save whatever the policy says. All ranks must give the same.
  bool force = false;
  /// The rest are as in `SaveOptions`. A background save calls `progress` on its own thread too.
  Metrics metrics = {};
  Attributes attributes = {};
  ProgressCallback progress = {};
  void* stream = nullptr;
};

/// A finished save of a `Checkpointer`. Its `seconds` run from the call of `save` until the step was durable.
struct StepReport : SaveReport {
  std::int64_t step = 0;
  /// How long the `save` call held this rank, not counting its wait for the save before.
  double stall_seconds = 0;
  /// What this rank copied to staging memory.
  std::int64_t staged_bytes = 0;
};

/// Keeps the numbered checkpoints of one training run, as folders `step_00000100` of one run folder.
///
/// Collective calls must come in the same order on all ranks, one at a time, and throw the same `Error` on every rank.
/// At most one save is in flight. Its failure is thrown once, from the same later `save`, `poll`, `wait`, `restore`,
/// `roll_back` or `close` on every rank; that call does nothing else, and the step may be saved again.
class Checkpointer {
 public:
  /// Collective. A writer takes the run folder over: an earlier writer fails with `ErrorCode::conflict` from then on.
  Checkpointer(const Mesh& mesh, const CheckpointerOptions& options);
  /// The object moved from may only be destroyed or assigned to.
  Checkpointer(Checkpointer&& other) noexcept;
  Checkpointer& operator=(Checkpointer&& other) noexcept;
  /// Does `close` and logs what that throws; while an exception unwinds, does `abandon`.
  ~Checkpointer();

  /// Collective, and optional. Does now what the first save of a state with these tensors would do in its stall: plans,
  /// takes and pins the buffers, and starts NCCL if the save needs it. It waits for the save in flight, reads no
  /// tensor, and stores nothing.
  void prepare(const State& state);
  /// The same, but what `make_state` throws on any rank is thrown on all.
  void prepare(const std::function<State()>& make_state);

  /// Collective. Saves `state` as `step` if the policy, `force` or a preemption says so, and returns whether it did.
  /// It first waits for the save before. Values and `Savable`s are captured in this call, in every mode.
  ///
  /// Saving the step that was just saved or restored does nothing. Any other step at or below the latest is an error.
  ///
  /// It also saves a local step if `local.save_policy` says so, which does not make it return true.
  bool save(std::int64_t step, const State& state, const StepOptions& options = {});
  /// The same, but `make_state` is called only if the step is saved, and then on all ranks.
  bool save(std::int64_t step, const std::function<State()>& make_state, const StepOptions& options = {});

  /// Collective. Waits for the save in flight, fills `state` from `options.step` or else the latest step, and returns
  /// that step. In a run with no step it returns nothing, and leaves `state` as it is.
  ///
  /// If the latest step is corrupt it warns, takes the one before, and (unless read-only) renames the corrupt one to
  /// `step_N.damaged-ID`. It throws if no step is good, for any other error, and if the older step lacks an entry
  /// that the failed attempt touched. A `corrupt` that the caller's code throws about something else is no damage.
  ///
  /// With a local tier, it takes the newest step of either tier that is whole, and `options.step` may name a local one.
  std::optional<std::int64_t> restore(const State& state, const RestoreOptions& options = {});
  /// The same, but `make_state` is called on all ranks before each attempt, with the path of the step to be read.
  /// That of a local step opens only in the collective `Reader`, and only during this call.
  std::optional<std::int64_t> restore(const std::function<State(const std::filesystem::path&)>& make_state,
                                      const RestoreOptions& options = {});

  /// Collective. Deletes every step after `step`. A crash leaves all of them or none. It first reads the whole of
  /// `step`, and deletes nothing if that is missing or corrupt. It may be a local step, if no shared one is later.
  void roll_back(std::int64_t step);

  /// Collective. The committed steps, ascending, as rank 0 sees them now. These do not wait for the save in flight.
  [[nodiscard]] std::vector<std::int64_t> steps() const;
  [[nodiscard]] std::optional<std::int64_t> latest_step() const;
  /// Collective. The local steps whose files on this job's hosts list every block, ascending. It reads no block.
  [[nodiscard]] std::vector<std::int64_t> local_steps() const;
  /// Collective. Of the steps that were saved with `metric`, the best, or the earliest of equally good ones.
  [[nodiscard]] std::optional<std::int64_t> best_step(const std::string& metric, Better better) const;
  /// Local. Where `step` is or would be.
  [[nodiscard]] std::filesystem::path path(std::int64_t step) const;

  /// Collective, for evaluators. Waits until there is a step past `after` (any step, if that is nothing) and returns
  /// the first such, or nothing after `timeout`. The mesh's deadline does not limit this wait.
  [[nodiscard]] std::optional<std::int64_t> wait_for_step(std::optional<std::int64_t> after,
                                                          std::chrono::duration<double> timeout) const;
  /// Collective, for evaluators. Waits for the first step past the one last restored, and restores it. It passes over
  /// steps that are corrupt or get deleted meanwhile. After `timeout` it returns nothing, with `state` unchanged.
  std::optional<std::int64_t> restore_next(const State& state, std::chrono::duration<double> timeout,
                                           const RestoreOptions& options = {});
  std::optional<std::int64_t> restore_next(const std::function<State(const std::filesystem::path&)>& make_state,
                                           std::chrono::duration<double> timeout, const RestoreOptions& options = {});

  /// Local, and never needs another rank. Returns once the save in flight no longer reads the caller's tensors.
  void wait_until_staged() const;
  /// Local. Whether `wait_until_staged` would return at once.
  [[nodiscard]] bool staged() const;
  /// Collective, and as cheap as a `save` that does not save. Advances the save in flight, whose commit needs later
  /// calls below `MPI_THREAD_MULTIPLE`. Returns true, on all ranks alike, once no save is in flight.
  bool poll();
  /// Collective. Returns once the save in flight is durable, the hooks have ended and retention has been applied.
  /// This and the three above cover the saves of both tiers.
  void wait();

  /// Local, and safe in any thread or signal handler. Asks for a preemption, as a signal does.
  void request_preemption() const noexcept;
  /// Local. Turns true on all ranks inside the `save` that answers a preemption, once that step is durable.
  [[nodiscard]] bool preempted() const noexcept;

  /// Local. The last save that all ranks know to be durable, and the last restore.
  [[nodiscard]] std::optional<StepReport> last_report() const;
  [[nodiscard]] std::optional<RestoreReport> last_restore_report() const;
  /// Local. The last local save that all ranks know to have all its copies. Its `seconds` run until then.
  [[nodiscard]] std::optional<StepReport> last_local_report() const;

  /// Collective. Waits, frees the staging memory and throws what failed. Afterwards steps can still be listed,
  /// `close` does nothing, and the other collective calls throw.
  ///
  /// A writer first saves the newest local step in the run folder, unless that has one as new, and then deletes the
  /// local data. If that save fails, the local data stays.
  void close();
  /// Local. Closes without waiting for any other rank, for a rank that is failing. A save in flight no longer reads the
  /// caller's memory or calls its `progress`, `on_durable` or `log`: messages go to standard error. It goes on, and
  /// `MPI_Finalize` waits for it. So does the next writer that the same ranks open on this folder.
  void abandon() noexcept;

 private:
  friend class internal::Manager;
  explicit Checkpointer(std::shared_ptr<internal::Manager> manager) : manager_(std::move(manager)) {}

  std::shared_ptr<internal::Manager> manager_;
};

/// Local. Installs the handlers of `handle_signals` now and for the life of the process, so that a signal during
/// start-up is remembered for the first `Checkpointer`, and so that processes forked later survive it too.
/// It warns through `log`, or on standard error, if that displaces a handler of somebody else's.
void install_signal_handlers(const LogCallback& log = {});

}  // namespace meshckpt
