#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/save/loan.hpp"
#include "manager/local/block_census.hpp"
#include "manager/local/findings.hpp"
#include "storage/local/held_blocks.hpp"
#include "storage/read/listing.hpp"

namespace meshckpt::internal {

class LocalBytes;

/// What the hosts of the present job have of one local step. All is collective.
class LocalStep {
 public:
  struct Setup {
    Channel& channel;
    /// By rank, the lowest that has the same folder.
    std::span<const int> folders;
    std::int64_t step = 0;
    /// In this rank's folder.
    std::vector<std::filesystem::path> files;
    /// Whether to read every block, or only the records.
    bool checks_blocks = false;
    /// On rank 0: the newest step in the run folder or -1, and this very step if it is there.
    std::int64_t newest_shared = -1;
    std::optional<std::filesystem::path> shared_path;
  };

  struct Verdict {
    /// Whether it can be restored. It cannot if it lacks something, or if the run folder contradicts it.
    bool is_whole = false;
    /// In words, unless it lacks nothing.
    std::string lack;
    /// A line for each file that is damaged or cannot be read.
    std::vector<std::string> troubles;
    SharedMarks shared;
    bool shared_step_is_damaged = false;
    /// Whether the run folder has this step too, and it can be listed.
    bool has_shared_step = false;

    static auto fields(auto& s) {
      return std::tie(s.is_whole, s.lack, s.troubles, s.shared, s.shared_step_is_damaged, s.has_shared_step);
    }
  };

  explicit LocalStep(Setup setup);

  [[nodiscard]] std::int64_t step() const noexcept { return setup_.step; }
  [[nodiscard]] const Verdict& verdict() const noexcept { return verdict_; }

  /// These two are for a whole step. A source for a restore, in which each block is read on a host that has it.
  [[nodiscard]] std::shared_ptr<const Listing> listing();
  /// The step as a state, in which each block lies in a file of one rank. It must need no block of the run folder.
  [[nodiscard]] Loan lend();

  /// Whether a read through the listing has failed on any rank, so that its files have changed since they were checked.
  [[nodiscard]] bool has_failed_a_read();

 private:
  [[nodiscard]] Findings look_at_own_share(std::vector<FoundExtent>& extents);
  /// Local, on rank 0. All that can be told without the blocks and the blobs.
  [[nodiscard]] Verdict judge(Findings findings);
  [[nodiscard]] bool has_sound_blocks(std::vector<FoundExtent> extents);
  void require_all_blobs();

  Setup setup_;
  std::shared_ptr<HeldBlocks> held_ = std::make_shared<HeldBlocks>();
  Verdict verdict_;
  /// Those that this rank is the holder of.
  std::vector<StoredBlob> own_blobs_;
  std::optional<BlockCensus> census_;
  /// These three are on rank 0.
  Inventory inventory_;
  BlobHolders holders_;
  std::optional<Inventory> shared_step_;
  std::shared_ptr<LocalBytes> bytes_;
};

}  // namespace meshckpt::internal
