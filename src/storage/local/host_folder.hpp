#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

/// Where a host keeps the local steps of a run: DIR/meshckpt-UID/RUN.vVERSION/. Everything here is local.
///
/// Each rank has one file for each step, named STEP.LINE.RANK. While it is being written, and while it waits to be used
/// again, it is named spare.JOB.RANK.NUMBER.
namespace meshckpt::internal {

struct LocalFile {
  std::int64_t step = 0;
  /// The line of writers that saved it.
  std::string line;
  std::filesystem::path path;
};

class HostFolder {
 public:
  /// Touches no file. `run` is the run's key, as its `Lineage` has it.
  HostFolder(std::filesystem::path dir, std::string_view run);

  [[nodiscard]] const std::filesystem::path& path() const noexcept { return path_; }
  [[nodiscard]] std::filesystem::path step_file(std::int64_t step, std::string_view line, int rank) const;
  [[nodiscard]] std::filesystem::path spare_file(std::string_view job, int rank, int number) const;

  /// Makes all that lies under DIR. These three throw if DIR is missing, or the user's folder in it is not private.
  void make() const;
  /// By step, and then by path.
  [[nodiscard]] std::vector<LocalFile> step_files() const;
  /// Deletes the spare files of all jobs but `spared`.
  void remove_spare_files(std::string_view spared = {}) const;

  /// Does nothing unless it is empty.
  void remove() const;

 private:
  [[nodiscard]] std::vector<std::string> checked_names() const;

  std::filesystem::path dir_;
  std::filesystem::path path_;
};

/// Equal for two processes of a host that see the same folder under these paths, or none.
[[nodiscard]] std::uint64_t identity_of_folder(const std::filesystem::path& dir);

}  // namespace meshckpt::internal
