#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// The names in a run folder. Everything here is local, and needs neither MPI nor HDF5.
namespace meshckpt::internal {

/// "step_00000100", wider when needed.
[[nodiscard]] std::string step_name(std::int64_t step);
/// Only the spelling that `step_name` gives, so that no two folders are one step.
[[nodiscard]] std::optional<std::int64_t> parse_step_name(std::string_view name);

struct StepFolder {
  std::int64_t step = 0;
  std::filesystem::path path;
};

/// Each list ascends by step. Names that are not meshckpt's appear nowhere.
struct RunListing {
  std::vector<StepFolder> committed;
  /// `step_N.partial-ID`: saves that are under way, or that died.
  std::vector<StepFolder> unfinished;
  /// `step_N.damaged-ID`: steps that a restore found corrupt. Nothing ever deletes them.
  std::vector<StepFolder> set_aside;
  /// Steps that a roll-back has given up but not yet deleted. They count as gone.
  std::vector<StepFolder> rolled_back;
  /// `.trash-ID`: deletions that are under way, or that died.
  std::vector<std::filesystem::path> trash;
};

/// A folder that does not exist is an empty run. Any other failure throws.
[[nodiscard]] RunListing list_run(const std::filesystem::path& dir);

/// The file that names the job which writes the run.
[[nodiscard]] std::filesystem::path writer_note(const std::filesystem::path& dir);
[[nodiscard]] std::filesystem::path writer_tokens(const std::filesystem::path& dir);

/// The file whose presence commits a roll-back. It holds the last step that stays.
[[nodiscard]] std::filesystem::path roll_back_marker(const std::filesystem::path& dir);
/// The last step that stays, if a roll-back has begun and not ended.
[[nodiscard]] std::optional<std::int64_t> unfinished_roll_back(const std::filesystem::path& dir);

/// The text of a small file, or nothing if this host finds none. It is never that of a file which another host has
/// replaced.
[[nodiscard]] std::optional<std::string> read_note(const std::filesystem::path& path);

/// Replaces a one-line file durably, and at one stroke.
void write_note(const std::filesystem::path& path, const std::string& line);

}  // namespace meshckpt::internal
