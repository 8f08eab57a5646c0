#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/logger.hpp"
#include "engine/save/destination.hpp"
#include "engine/save/save_plan.hpp"
#include "engine/save/saved_blobs.hpp"
#include "storage/write/checkpoint_writer.hpp"

namespace meshckpt::internal {

/// The destination on the shared file system: a directory NAME.partial-ID, which is renamed to NAME.
/// With the direct writer, the calls after `reserve` use neither MPI nor HDF5.
class PendingCheckpoint final : public Destination {
 public:
  /// All that it refers to must outlive the checkpoint.
  struct Setup {
    std::filesystem::path target;
    bool overwrite = false;
    bool collective = false;
    std::map<std::string, std::string> mpi_hints;
    const SavePlan& plan;
    BlobLayout blobs;
    Report& report;
    Logger log;
  };
  /// On rank 0: the checkpoint whose frozen files are to be linked, if any.
  using ChooseFrozenCopy = std::function<std::optional<std::filesystem::path>(const Metadata&)>;

  /// Local, and touches no file.
  explicit PendingCheckpoint(Setup setup);

  /// Collective. Makes the directory with empty files in it.
  void create(Channel& channel, const ChooseFrozenCopy& choose_frozen_copy);

  [[nodiscard]] const std::filesystem::path& directory() const noexcept { return partial_; }
  [[nodiscard]] const Metadata& metadata() const noexcept { return setup_.blobs.manifest.metadata; }
  [[nodiscard]] bool has_linked_frozen_files() const noexcept { return linked_; }

  void reserve(Channel& channel) override;
  [[nodiscard]] CheckpointWriter& writer() override { return *writer_; }
  void sync() override;
  void publish() override;
  /// Throws `conflict` if another job has caused `failure` by deleting the files first.
  void discard(const Error& failure) override;

 private:
  /// On rank 0: the files that are not linked.
  [[nodiscard]] std::vector<std::size_t> new_files() const;
  [[nodiscard]] std::filesystem::path path_of(std::size_t file) const;
  [[nodiscard]] const FileImage& image_of(std::size_t file) const;
  void create_files(const std::optional<std::filesystem::path>& link_from);
  void write_images();
  template <class Work>
  void with_room(Work work) const;

  Setup setup_;
  bool is_root_ = false;
  std::filesystem::path partial_;
  FileImage main_file_;
  bool linked_ = false;
  std::optional<CheckpointWriter> writer_;
};

}  // namespace meshckpt::internal
