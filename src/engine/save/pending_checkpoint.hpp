#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <vector>

#include "base/logger.hpp"
#include "engine/save/destination.hpp"
#include "engine/save/manifest_share.hpp"
#include "engine/save/save_plan.hpp"
#include "engine/save/saved_blobs.hpp"
#include "storage/posix/space.hpp"
#include "storage/write/checkpoint_writer.hpp"
#include "storage/write/commit.hpp"

namespace meshckpt::internal {

/// The destination on the shared file system: a directory NAME.partial-ID, which is renamed to NAME.
/// With the direct writer, the calls after `reserve` use no HDF5, and no MPI but for a channel that they are given.
class PendingCheckpoint final : public Destination {
 public:
  /// All that it refers to must outlive the checkpoint.
  struct Setup {
    std::filesystem::path target;
    Claim claim = Claim::new_name;
    const PlanSettings& settings;
    const SavePlan& plan;
    BlobLayout blobs;
    Report& report;
    Logger log;
  };
  /// On rank 0: the checkpoint whose frozen files are to be linked, if any.
  using ChooseFrozenCopy = std::function<std::optional<std::filesystem::path>(const Metadata&)>;

  /// Local, and touches no file.
  explicit PendingCheckpoint(Setup setup);

  /// Collective. Makes the directory, with an empty state.h5 in it.
  void create(Channel& channel, const ChooseFrozenCopy& choose_frozen_copy);

  [[nodiscard]] const std::filesystem::path& directory() const noexcept { return partial_; }
  /// On rank 0.
  [[nodiscard]] const Metadata& metadata() const noexcept { return setup_.blobs.metadata; }
  [[nodiscard]] bool has_linked_frozen_files() const noexcept { return linked_; }

  void reserve(Channel& channel) override;
  [[nodiscard]] CheckpointWriter& writer() override { return *writer_; }
  void end_writing() override;
  void sync(Channel* channel) override;
  void publish() override;
  /// Throws `conflict` if another job has caused `failure` by deleting the files first.
  void discard(const Error& failure) override;

 private:
  [[nodiscard]] bool is_new(std::uint32_t file) const;
  [[nodiscard]] std::filesystem::path path_of(std::uint32_t file) const;
  [[nodiscard]] PlannedFile planned(std::uint32_t file) const;
  void make_folder(const std::optional<std::filesystem::path>& link_from);
  void reserve_main_file();
  void create_part_files(Channel& channel);
  void write_image(std::uint32_t file, const File& into) const;
  /// Before any other rank opens the files, since GlusterFS caches all of a small file when a host looks it up.
  void write_images_for_mpi_io() const;
  void write_to_main_file(std::int64_t offset, std::span<const std::byte> bytes);
  template <class Work>
  void with_room(Work work) const;

  Setup setup_;
  bool is_root_ = false;
  std::filesystem::path partial_;
  ManifestShare manifest_;
  FileImage main_file_;
  bool linked_ = false;
  std::optional<CheckpointWriter> writer_;
  /// The files that another rank of this host syncs.
  std::vector<std::uint32_t> synced_by_another_;
  wire::Message checksum_segment_;
};

}  // namespace meshckpt::internal
