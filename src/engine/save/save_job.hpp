#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>

#include "engine/save/frozen_parts.hpp"
#include "engine/save/loan.hpp"
#include "engine/save/pending_checkpoint.hpp"
#include "engine/save/save_driver.hpp"
#include "exchange/exchange.hpp"

namespace meshckpt::internal {

/// Local. What a save of either tier starts with. It also finds the devices of the tensors.
void check_save_arguments(MeshContext& mesh, const StateEntries& state, const SaveOptions& options);

/// What a series of saves into one run folder hands from each to the next.
struct SaveSeries {
  /// Its own, so that other saves on the mesh do not displace it.
  std::shared_ptr<const SavePlan> plan;
  /// For its saves of a loan, whose pieces are others.
  std::shared_ptr<const SavePlan> plan_for_loans;
  /// Of the save before.
  FrozenParts frozen;
  /// If set, frozen tensors are hashed, and this is asked if no rank finds a change.
  PendingCheckpoint::ChooseFrozenCopy choose_frozen_copy;
  /// Whether another thread writes them, and whether that one may not use MPI.
  bool in_background = false;
  bool without_mpi = false;
};

/// One save: what is to be written where. Its `driver` then does it.
class SaveJob {
 public:
  /// Collective. Checks the state, copies its values, plans, and makes the unfinished directory.
  /// It reads tensor memory only to compare twins and frozen tensors.
  ///
  /// A save that is in no series first deletes the unfinished saves to its path. A run folder's owner does that itself.
  [[nodiscard]] static std::unique_ptr<SaveJob> begin(MeshContext& mesh, const std::filesystem::path& path,
                                                      const StateEntries& state, const SaveOptions& options, Logger log,
                                                      SaveSeries* series = nullptr);
  /// Collective. The same for a loan, which must outlive the job. It reads no tensor.
  [[nodiscard]] static std::unique_ptr<SaveJob> begin(MeshContext& mesh, const std::filesystem::path& path,
                                                      const Loan& loan, const SaveOptions& options, Logger log,
                                                      SaveSeries& series);
  /// Collective. The same for tensors that are in no memory: the caller gives the driver each chunk that it owns.
  /// `values` are encoded, and one rank's are enough.
  [[nodiscard]] static std::unique_ptr<SaveJob> begin(MeshContext& mesh, const std::filesystem::path& path,
                                                      Outline outline, const std::map<std::string, Bytes>& values,
                                                      const SaveOptions& options);
  /// Collective. Only plans, for the next save of `series`. It has no checkpoint and no driver, and reads no tensor.
  [[nodiscard]] static std::unique_ptr<SaveJob> rehearse(MeshContext& mesh, const std::filesystem::path& path,
                                                         const StateEntries& state, const SaveOptions& options,
                                                         SaveSeries& series);

  SaveJob(const SaveJob&) = delete;
  SaveJob& operator=(const SaveJob&) = delete;
  ~SaveJob() = default;

  [[nodiscard]] const Plan& plan() const noexcept { return save_->plan; }
  /// Those that this save must take.
  [[nodiscard]] const RoundList& rounds() const noexcept { return rounds_; }
  /// Over the whole job.
  [[nodiscard]] std::int64_t bytes_to_write() const noexcept { return report_.bytes - report_.linked_bytes; }
  /// Some of them, in the order that suits the files.
  [[nodiscard]] RoundList in_writing_order(RoundList rounds) const;
  /// The caller's memory; valid while `state` is. A job that began with an outline has none.
  [[nodiscard]] const HeldMemory& held_memory() const noexcept { return held_memory_; }
  /// Null unless that memory is a loan's.
  [[nodiscard]] const Loan* loan() const noexcept { return loan_; }
  /// Only the thread that is at work on the job may touch it. The caller sets `seconds`.
  [[nodiscard]] SaveReport& report() noexcept { return report_; }

  [[nodiscard]] PendingCheckpoint& checkpoint() noexcept { return *checkpoint_; }
  [[nodiscard]] SaveDriver& driver() noexcept { return *driver_; }

  /// Once it is published: what the next save of the series compares with.
  [[nodiscard]] FrozenParts frozen_parts();

 private:
  SaveJob(MeshContext& mesh, const SaveOptions& options);

  /// Checks the arguments, and only then runs the caller's code for the blobs of `state`.
  [[nodiscard]] std::vector<CapturedBlob> agree_to_save(const std::filesystem::path& path, const StateEntries& state,
                                                        const SaveOptions& options);
  void plan_for(const StateEntries& state, SaveSeries* series);
  [[nodiscard]] bool twins_fit_the_plan(const SaveOptions& options);
  void choose_writer(bool in_background);
  [[nodiscard]] BlobLayout place_blobs(std::vector<CapturedBlob> captured, const SaveOptions& options) const;
  [[nodiscard]] bool frozen_are_unchanged(const FrozenParts& earlier);
  void create_checkpoint(BlobLayout blobs, Logger log, const SaveSeries* series);
  void choose_rounds();

  MeshContext& mesh_;
  std::chrono::system_clock::time_point began_ = std::chrono::system_clock::now();
  PlanSettings settings_;
  Claim claim_;
  std::filesystem::path target_;
  SaveReport report_;
  std::shared_ptr<const SavePlan> save_;
  CallersMemory held_memory_;
  const Loan* loan_ = nullptr;
  RoundList rounds_;
  std::uint64_t frozen_fingerprint_ = 0;
  /// This rank's place among the writers of its files, if each is to start in another.
  std::optional<std::size_t> stagger_;
  std::optional<PendingCheckpoint> checkpoint_;
  std::optional<SaveDriver> driver_;
};

/// Collective. Completes a save from the caller's memory, on the caller's thread.
void save_blocking(SaveJob& job, MeshContext& mesh, const SaveOptions& options,
                   const SaveDriver::LastCheck& check = {});

}  // namespace meshckpt::internal
