#pragma once

#include <filesystem>
#include <memory>
#include <optional>

#include "engine/frozen_parts.hpp"
#include "engine/save_plan.hpp"
#include "engine/saved_blobs.hpp"
#include "exchange/exchange.hpp"
#include "storage/checkpoint_writer.hpp"

namespace meshckpt::internal {

/// One save, in stages:
///
///  1. the constructor: collective, on the caller's thread;
///  2. `fill_in_files`, then every step's chunk to `writer`, then `finish_writing`;
///  3. once all ranks agree that they have written, `publish`; after any failure, `discard`.
///
/// With the direct writer, stages 2 and 3 are local, call neither MPI nor HDF5, and may run on another thread. Then no
/// rank need wait for rank 0's `fill_in_files`.
class SaveJob {
 public:
  /// Checks the state, copies its values, plans, and makes the unfinished directory with empty files in it.
  /// It reads tensor memory only to compare twins and frozen tensors. `Writer::automatic` is the collective writer.
  ///
  /// With `earlier`, frozen tensors are hashed, and linked from there if no rank finds a change.
  SaveJob(MeshContext& mesh, const std::filesystem::path& path, const StateEntries& state, const SaveOptions& options,
          Logger log, const FrozenParts* earlier = nullptr);
  SaveJob(const SaveJob&) = delete;
  SaveJob& operator=(const SaveJob&) = delete;
  ~SaveJob() = default;

  [[nodiscard]] const Plan& plan() const noexcept { return save_->plan; }
  [[nodiscard]] const std::filesystem::path& unfinished_directory() const noexcept { return partial_; }
  /// Those that this save must take.
  [[nodiscard]] const StepList& steps() const noexcept { return steps_; }
  /// Some of them, in the order that suits the files.
  [[nodiscard]] StepList in_writing_order(StepList steps) const;
  /// The caller's memory; valid while `state` is.
  [[nodiscard]] const Binding& binding() const noexcept { return binding_; }
  /// What the checkpoint says about itself; whole on rank 0.
  [[nodiscard]] const Metadata& metadata() const noexcept { return blobs_.manifest.metadata; }
  /// Only the thread that is at work on the job may touch it. The caller sets `seconds`.
  [[nodiscard]] SaveReport& report() noexcept { return report_; }

  /// On rank 0, reserves the space and writes HDF5's metadata; elsewhere, nothing.
  void fill_in_files();
  [[nodiscard]] CheckpointWriter& writer() noexcept { return *writer_; }
  /// Writes this rank's values and checksums, and syncs.
  void finish_writing();

  /// On rank 0, makes the checkpoint durable under its name; elsewhere, nothing.
  void publish();
  /// Closes the files, and on rank 0 deletes them.
  void discard() noexcept;
  /// The same, and throws `conflict` if another job has caused `failure` by deleting them first.
  void discard_after(const Error& failure);

  /// After `finish_writing`, and if `earlier` was given: what to pass as `earlier` next, once this save is published.
  [[nodiscard]] FrozenParts frozen_parts();

 private:
  [[nodiscard]] bool frozen_are_unchanged(MeshContext& mesh, const FrozenParts& earlier, void* stream);
  void create_directory(Channel& channel, const FrozenParts* link_from);
  [[nodiscard]] bool is_linked(std::size_t file) const { return linked_ && save_->layout.files[file].frozen; }

  Logger log_;
  bool is_root_;
  bool overwrite_;
  std::filesystem::path target_;
  std::filesystem::path partial_;
  SaveReport report_;
  std::shared_ptr<const SavePlan> save_;
  PieceBinding binding_;
  StepList steps_;
  BlobLayout blobs_;
  FileImage main_file_;
  std::uint64_t frozen_fingerprint_ = 0;
  bool linked_ = false;
  /// This rank's place among the writers of its files, if each is to start in another.
  std::optional<std::size_t> stagger_;
  std::optional<CheckpointWriter> writer_;
};

/// Collective. Stage 2 of a blocking save, ending in the barrier "written". After a failure it discards the job.
void write_blocking(SaveJob& job, MeshContext& mesh, const SaveOptions& options);

/// Collective. Stage 3, ending in the barrier "committed". Rank 0 first runs `check`, if set, which may throw.
void commit_blocking(SaveJob& job, Channel& channel, const std::function<void()>& check = {});

}  // namespace meshckpt::internal
