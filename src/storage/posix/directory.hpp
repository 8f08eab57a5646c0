#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "storage/posix/file_system.hpp"

/// Looking at names, and changing them. NFS may send a change twice and report the failure of the second, so a change
/// that seems to have failed counts as done if its result is there.
namespace meshckpt::internal {

/// 16 random hexadecimal digits.
[[nodiscard]] std::string new_id();

/// Starts the name of what anybody may delete. An ID follows.
inline constexpr std::string_view trash_marker = ".trash-";
[[nodiscard]] std::filesystem::path new_trash_path(const std::filesystem::path& directory);

struct PathStatus {
  bool is_directory = false;
  std::uint64_t inode = 0;

  friend bool operator==(const PathStatus&, const PathStatus&) = default;
};

/// Follows symbolic links. Nothing only if the path is missing: any other failure throws.
[[nodiscard]] std::optional<PathStatus> examine(const std::filesystem::path& path);

/// The names in a directory, in no order; none if it is missing.
[[nodiscard]] std::vector<std::string> list_names(const std::filesystem::path& directory);
/// The size of its own files, for showing. They may come and go meanwhile, and what cannot be examined counts as 0.
[[nodiscard]] std::int64_t bytes_in_folder(const std::filesystem::path& folder);

/// Makes the names in a directory durable.
void sync_directory(const std::filesystem::path& path);
/// The same at less cost, where a file in it has been synced for the first time since its names were made.
void sync_directory_of_new_files(const std::filesystem::path& path);

/// It may exist already.
void make_directory(const std::filesystem::path& path);
/// Makes a directory and those above it, durably.
void make_directories(const std::filesystem::path& path);

/// `renameat2` with these flags. Returns 0, or the reason for the failure.
int try_rename(const std::filesystem::path& from, const std::filesystem::path& to, unsigned flags = 0);
void rename_or_fail(const std::filesystem::path& from, const std::filesystem::path& to);

/// Makes a hard link. Returns 0, or the reason for the failure.
[[nodiscard]] int try_link(const std::filesystem::path& from, const std::filesystem::path& to);

/// It may be missing already.
void remove_file(const std::filesystem::path& path);

}  // namespace meshckpt::internal
