#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "manager/local/local_step.hpp"
#include "manager/run/lineage.hpp"
#include "manager/run/run_folder.hpp"

namespace meshckpt::internal {

/// Finds a run's local steps on the hosts of the present job, and changes nothing. All is collective.
class LocalSearch {
 public:
  struct Setup {
    Channel& channel;
    std::filesystem::path run_dir;
    std::filesystem::path local_dir;
    /// By rank, the lowest that has the same `local_dir`.
    std::span<const int> folders;
    Logger log;
  };

  /// Lists the folders. One that cannot be listed counts as empty.
  explicit LocalSearch(Setup setup);

  [[nodiscard]] const Lineage& lineage() const noexcept { return lineage_; }

  /// Those whose records show every block, ascending. It reads no block, and gives no warning.
  [[nodiscard]] std::vector<std::int64_t> whole_steps();
  /// The newest step from `least` to `most` that has a sound copy of every block, or null. It warns of all damage, and
  /// of the steps that it passes over. A later call may give the same step once more, since another copy may serve.
  [[nodiscard]] std::unique_ptr<LocalStep> next_sound(std::int64_t least, std::int64_t most);
  /// The newest step that it has passed over for something that is missing.
  [[nodiscard]] std::optional<std::int64_t> lost_step() const noexcept { return lost_step_; }

 private:
  [[nodiscard]] std::unique_ptr<LocalStep> examine(std::int64_t step, bool checks_blocks);
  void warn_of_troubles();

  Setup setup_;
  Lineage lineage_;
  /// On rank 0.
  RunListing run_;
  /// In this rank's folder, by step.
  std::map<std::int64_t, std::vector<std::filesystem::path>> files_;
  /// On any host, each with how often it may still be given.
  std::map<std::int64_t, int> steps_;
  std::vector<std::string> troubles_;
  std::optional<std::int64_t> lost_step_;
};

}  // namespace meshckpt::internal
