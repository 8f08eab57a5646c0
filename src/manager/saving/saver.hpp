#pragma once

#include <filesystem>
#include <future>
#include <memory>
#include <optional>

#include "engine/save/save_job.hpp"
#include "manager/run/run_owner.hpp"
#include "manager/saving/background_save.hpp"
#include "manager/saving/frozen_copies.hpp"
#include "meshckpt/checkpointer.hpp"

namespace meshckpt::internal {

/// For a save of a `Checkpointer`, of either tier.
[[nodiscard]] SaveOptions save_options_of(const CheckpointerOptions& options, std::int64_t step,
                                          const StepOptions& given);

/// Runs the shared saves of one `Checkpointer`, one at a time, and keeps what they reuse. For the caller's thread.
class Saver {
 public:
  /// Collective. `owner` is rank 0's, and null elsewhere. All that is referred to must outlive this.
  Saver(MeshContext& mesh, const CheckpointerOptions& options, Logger log, RunOwner* owner);
  Saver(const Saver&) = delete;
  Saver& operator=(const Saver&) = delete;
  ~Saver() = default;

  /// Collective, with no save in flight. Makes what a save of `state` to a path like `path` would make and keep.
  void prepare(const std::filesystem::path& path, const State& state, bool takes_staging_memory);
  /// Collective. Takes a save as far as the `save` call must. Unless it throws, `finish` must come before the next.
  void start(const std::filesystem::path& path, const State& state, const SaveOptions& options,
             Clock::time_point began);
  /// Collective. The same for a loan. One with an `origin` is durable when this returns.
  void start(const std::filesystem::path& path, Loan loan, const SaveOptions& options, Clock::time_point began);
  /// Collective. Waits until the step is durable, or throws and leaves nothing of it.
  StepReport finish();

  /// Whether a thread of our own may use MPI on all ranks, in a `Checkpointer` that saves in the background.
  [[nodiscard]] bool has_background_channel() const noexcept { return background_channel_ != nullptr; }
  /// The save that is started and not finished, if it is a background one.
  [[nodiscard]] BackgroundSave* background() const noexcept { return current_ ? current_->background.get() : nullptr; }
  /// The next save writes its frozen tensors anew.
  void forget_frozen() { series_.frozen = {}; }

 private:
  struct Current {
    std::filesystem::path path;
    std::string action;
    Clock::time_point began;
    /// Set when `start` ends. From then on `report` belongs to the thread that concludes the save.
    std::promise<void> started;
    std::future<void> has_started = started.get_future();
    StepReport report;
    /// What a borrowing save reads its pointers from.
    std::optional<State> state;
    std::optional<Loan> loan;
    /// On rank 0: whether the frozen tensors are as in the save before, and the step chosen to link them from.
    bool frozen_are_unchanged = false;
    std::optional<std::int64_t> link_step;
    std::unique_ptr<SaveJob> job;
    std::unique_ptr<BackgroundSave> background;
  };

  /// `begin_job` makes the job of `current_`.
  void run(const std::filesystem::path& path, const SaveOptions& options, Clock::time_point began,
           const std::function<void()>& begin_job);
  [[nodiscard]] std::optional<std::filesystem::path> choose_frozen_copy(const Metadata& next);
  void run_blocking(const SaveOptions& options);
  void start_background(const SaveOptions& options);
  /// Collective. Completes the report of a save that is durable, and logs it.
  void conclude(Current& save, Channel& channel, Clock::time_point durable_at) const;
  /// Collective, in a handler. Clears the failed save away and throws the best account of why it failed.
  [[noreturn]] void give_up();

  MeshContext& mesh_;
  const CheckpointerOptions& options_;
  Logger log_;
  RunOwner* owner_;
  std::unique_ptr<Channel> background_channel_;
  HostBuffer staging_memory_;
  SaveSeries series_;
  /// On rank 0.
  FrozenCopies frozen_copies_;
  std::unique_ptr<Current> current_;
};

}  // namespace meshckpt::internal
