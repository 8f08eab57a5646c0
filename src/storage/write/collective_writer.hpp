#pragma once

#include <cstddef>
#include <deque>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "device/host_buffer.hpp"
#include "storage/write/collective_file.hpp"
#include "storage/write/write_plan.hpp"

namespace meshckpt::internal {

/// Collects a rank's chunks of many tensors in a *batch*, which its crew writes with one collective call.
///
/// A crew *meets* at the first position of a file, to open it; wherever a member's batch would overflow; and at the
/// file's last position, to close it. All ranks take rounds and meetings by position, so none waits for a later one.
class CollectiveWriter {
 public:
  /// Open MPI takes memory by the square of the ranks that have a file open: 4 MiB for this many.
  static constexpr int most_ranks_per_file = 1024;

  /// Local. For all files, or all that are not frozen.
  CollectiveWriter(const WritePlan& plan, bool with_frozen, std::filesystem::path directory, MPI_Comm comm,
                   std::map<std::string, std::string> hints);

  /// Where the chunk must be copied before the next meeting. Null if it is one for the caller to write itself.
  [[nodiscard]] std::byte* place_in_batch(const Round& round);

  /// As `ChunkSink` has them. A meeting returns the ranges of files that this rank has written in it.
  [[nodiscard]] bool meets_before(const Round* round) const;
  [[nodiscard]] std::vector<Stretch> meet(bool has_failed);

 private:
  struct Turn {
    std::uint32_t file = 0;
    const OwnCrew* crew = nullptr;
  };

  [[nodiscard]] bool is_for_a_batch(const Round& round) const;
  void open();
  /// The position of the first chunk that would not fit an empty batch, or else the end of the file.
  [[nodiscard]] std::int64_t end_of_next_batch() const;

  const WritePlan& plan_;
  std::filesystem::path directory_;
  MPI_Comm comm_;
  std::map<std::string, std::string> hints_;
  /// The files that are not yet closed, and the chunks that no batch has had, by position.
  std::deque<Turn> turns_;
  std::deque<const Round*> chunks_;
  std::int64_t next_meeting_ = 0;
  std::optional<CollectiveFile> file_;
  HostBuffer batch_;
  std::vector<Stretch> ranges_;
  std::int64_t batched_bytes_ = 0;
};

}  // namespace meshckpt::internal
