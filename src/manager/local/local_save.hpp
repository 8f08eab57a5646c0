#pragma once

#include <future>
#include <memory>
#include <optional>

#include "base/task.hpp"
#include "engine/save/loan.hpp"
#include "manager/local/local_plan.hpp"
#include "manager/local/slot_pool.hpp"
#include "meshckpt/checkpointer.hpp"

namespace meshckpt::internal {

/// One step on its way into the local tier: stage, gather, copy, write, publish. For the caller's thread.
class LocalSave final : private HeldMemory, private ChunkSink {
 public:
  /// All that it refers to must outlive the save.
  struct Setup {
    MeshContext& mesh;
    /// The background thread's own. Without one, all is done on the caller's thread.
    Channel* channel = nullptr;
    SlotPool& slots;
    HostBuffer& scratch_memory;
    std::shared_ptr<const LocalPlan> plan;
    /// A copy of the caller's, if it is borrowed.
    std::shared_ptr<const State> borrowed;
    PiecesByTensor pieces;
    std::vector<CapturedBlob> blobs;
    SaveOptions options;
    SharedMarks shared;
    Clock::time_point began;
    /// On the thread that does the work, with the same outcome on all ranks.
    std::function<void(const StepReport&)> on_saved;
    std::function<void(const Error&)> on_dropped;
  };

  /// Local. Takes a slot. A failure is kept for the first barrier.
  explicit LocalSave(Setup setup);

  /// Collective, and optional. The step as this rank will own it, or nothing if some rank has no slot.
  [[nodiscard]] std::optional<Loan> lend(bool hashes_frozen);
  /// Collective. Returns once the state is staged, or if it is borrowed, at once.
  void start();

  [[nodiscard]] const std::shared_future<void>& staged() const noexcept { return staged_; }
  /// Local. Whether this rank's part is over, now or within `patience`.
  [[nodiscard]] bool done(std::chrono::milliseconds patience = {}) const { return !task_ || task_->done(patience); }
  /// Local. Waits for that. Nothing if the step was dropped.
  [[nodiscard]] std::optional<StepReport> outcome();

 private:
  [[nodiscard]] View view(const Fragment& fragment) const override;
  [[nodiscard]] std::byte* destination(const Round& round) override;
  [[nodiscard]] Job write(const Round& /*round*/, std::span<const std::byte> /*chunk*/) override { return {}; }

  void stage(const std::function<void()>& on_progress);
  void run(Channel& channel);
  void gather(Channel& channel);
  [[nodiscard]] StepNotes take_notes(Channel& channel);
  void store(Channel& channel);
  void conclude(Channel& channel);

  Setup setup_;
  const LocalPlan& local_;
  CallersMemory live_;
  std::chrono::system_clock::time_point time_ = std::chrono::system_clock::now();
  StepReport report_;
  SlotPool::Lease lease_;
  std::byte* scratch_ = nullptr;
  std::optional<Copier> copier_;
  FirstFailure failure_;
  bool is_saved_ = false;
  std::promise<void> staged_promise_;
  std::shared_future<void> staged_ = staged_promise_.get_future();
  std::promise<void> gathered_;
  /// Last, so that the thread ends before all that it uses.
  std::optional<Task> task_;
};

}  // namespace meshckpt::internal
