#pragma once

#include <filesystem>
#include <span>

#include "cli/convert/export_layout.hpp"

namespace meshckpt::internal::cli {

/// Local. Where an export is written, and how it then gets its name: at no moment, a crash included, does a reader find
/// anything there but the old model or the new one. It owns the folder of unfinished files.
class ExportTarget {
 public:
  enum class Kind { file, folder };

  /// Throws `already_exists` unless `path` may be written. Then makes the empty `files`, with their space reserved.
  ExportTarget(const std::filesystem::path& path, Kind kind, bool force, std::span<const ExportFile> files);
  /// Deletes the unfinished files.
  ~ExportTarget();
  ExportTarget(const ExportTarget&) = delete;
  ExportTarget& operator=(const ExportTarget&) = delete;

  /// The folder that holds the unfinished files.
  [[nodiscard]] const std::filesystem::path& staging() const noexcept { return staging_; }

  /// Once all files are written and synced.
  void publish();

 private:
  void check() const;
  void publish_file();
  void publish_new_folder();
  void publish_into_folder();
  void install_index(const std::string& prefix) const;
  void remove_staging() const;

  std::filesystem::path path_;
  Kind kind_;
  bool force_;
  std::span<const ExportFile> files_;
  /// A folder that is there stays, with the other files of a model in it.
  bool into_folder_;
  /// The staging folder is this name, with ".partial-ID".
  std::filesystem::path stem_;
  std::filesystem::path staging_;
  /// While the published index points into the staging folder.
  bool staging_is_live_ = false;
};

/// Deletes what other exports to the same name have left beside this one's temporary folder.
void clear_killed_exports(const std::filesystem::path& own_staging);

}  // namespace meshckpt::internal::cli
