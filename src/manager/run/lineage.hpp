#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

/// Which local steps are a run's own, as two notes in its folder say. Everything here is local.
///
/// A *line* is the steps that one writer saves, each from the one before. A new line begins whenever a writer goes on
/// from a stored step, and ends all earlier lines there. So a host that comes back with the later steps of an ended
/// line holds nothing that counts.
namespace meshckpt::internal {

struct Lineage {
  /// Names the run on the hosts. Empty if no writer has had a local tier.
  std::string run;
  /// Oldest first, each with the last of its steps that counts.
  std::vector<std::pair<std::string, std::int64_t>> lines;

  [[nodiscard]] bool admits(std::string_view line, std::int64_t step) const;
  static auto fields(auto& s) { return std::tie(s.run, s.lines); }
};

[[nodiscard]] Lineage read_lineage(const std::filesystem::path& dir);

/// The rest are for the folder's writer. This one gives the run an ID, unless it has one.
void identify_run(const std::filesystem::path& dir);

/// Before it takes the folder over. Ends all lines if the last writer was of a release that records none.
void end_lines_after_unknown_writer(const std::filesystem::path& dir);

/// Durably ends all lines at `step`, and if `begins_line`, adds a new one.
Lineage end_lines_at(const std::filesystem::path& dir, std::int64_t step, bool begins_line);

}  // namespace meshckpt::internal
