#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/logger.hpp"
#include "meshckpt/error.hpp"
#include "storage/posix/directory.hpp"

/// How a directory becomes a checkpoint, and stops being one. All of it is local, and calls neither MPI nor HDF5.
///
/// A save writes into NAME.partial-ID. Once every writer has synced its files, one rank syncs that directory, renames
/// it to NAME, and syncs the parent. So a directory with its final name is whole, and it never changes again.
namespace meshckpt::internal {

/// `path` as a save uses it: absolute, without a trailing slash, and with symbolic links followed.
/// It refuses a URL or a literal ~ where nothing is stored.
[[nodiscard]] std::filesystem::path resolve_target(const std::filesystem::path& path);

[[nodiscard]] std::filesystem::path partial_path(const std::filesystem::path& target, std::string_view id);
/// NAME, if `name` is NAME.partial-ID.
[[nodiscard]] std::optional<std::string_view> target_of_partial(std::string_view name);
/// Whether `name` is .trash-ID.
[[nodiscard]] bool is_trash(std::string_view name);

/// What a save may meet at its target.
enum class Claim {
  new_name,
  overwrite,
  /// A new name in a run folder, whose owner knows and clears what lies beside it. So that folder is not listed.
  next_step,
};

/// `resolve_target`, once this host's view of it is current. Throws `already_exists` unless a checkpoint may be
/// published there: nothing is there, or an empty directory, or, to `overwrite`, a checkpoint and nothing else.
[[nodiscard]] std::filesystem::path checked_target(const std::filesystem::path& path, Claim claim);

/// Durably gives `partial`, whose files are synced, the name `target`. Then clears away what it replaced and what
/// earlier saves of that name left behind; a failure to clear is only logged.
void publish(const std::filesystem::path& partial, const std::filesystem::path& target, Claim claim, const Logger& log);

/// Deletes what earlier saves to `target` have left beside it, except the unfinished save `spared`.
void clear_leftovers(const std::filesystem::path& target, const std::filesystem::path& spared = {});

/// The `conflict` of a save whose directory, or whose target, went away under it.
[[nodiscard]] Error another_job_saves_to(const std::filesystem::path& target);

/// NAME.old-ID, where a replacement keeps the old checkpoint on a file system that cannot exchange two names.
[[nodiscard]] std::optional<std::filesystem::path> find_moved_aside(const std::filesystem::path& target);

/// Deletes a directory, if it is there. It is durably renamed to .trash-ID first, so that no reader takes a
/// half-deleted one for whole, and no live writer can publish one that was emptied under it.
void delete_directory(const std::filesystem::path& directory);

/// Finishes the deletions in `parent` that were cut short. It passes over an entry that cannot be deleted.
void empty_trash(const std::filesystem::path& parent);

}  // namespace meshckpt::internal
