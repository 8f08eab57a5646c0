#include "storage/write/commit.hpp"

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <vector>

#include "base/errors.hpp"
#include "storage/format/format.hpp"
#include "storage/posix/caches.hpp"
#include "storage/posix/mistaken_path.hpp"
#include "storage/posix/system_call.hpp"

namespace meshckpt::internal {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t id_digits = 16;
constexpr std::string_view partial_marker = ".partial-";
constexpr std::string_view old_marker = ".old-";

/// What stands before `marker` and an ID at the end of `name`.
std::optional<std::string_view> strip_marked_id(std::string_view name, std::string_view marker) {
  if (name.size() < marker.size() + id_digits) return std::nullopt;
  const std::size_t id_at = name.size() - id_digits;
  if (name.find_first_not_of("0123456789abcdef", id_at) != std::string_view::npos) return std::nullopt;
  if (!name.substr(0, id_at).ends_with(marker)) return std::nullopt;
  return name.substr(0, id_at - marker.size());
}

fs::path with_marked_id(fs::path path, std::string_view marker, std::string_view id) {
  return path += fmt::format("{}{}", marker, id);
}

fs::path folder_of(const fs::path& target) {
  return target.has_parent_path() ? target.parent_path() : ".";
}

/// One listing of a folder.
struct Siblings {
  fs::path parent;
  std::vector<std::string> names = list_names(parent);

  /// Those that are named `stem`, `marker` and an ID.
  [[nodiscard]] std::vector<fs::path> marked(const fs::path& stem, std::string_view marker) const {
    std::vector<fs::path> found;
    for (const std::string& name : names) {
      if (strip_marked_id(name, marker) == stem.native()) found.push_back(parent / name);
    }
    return found;
  }
};

bool holds_files(const fs::path& target) {
  const std::optional<PathStatus> status = examine(target);
  if (status && !status->is_directory) {
    fail_on(target.string(), ErrorCode::already_exists, "it is a file, not a checkpoint, and is never replaced");
  }
  return status && !list_names(target).empty();
}

/// Deletes each NAME.old-ID that a later checkpoint has made needless.
void clear_moved_aside(const fs::path& target, const Siblings& siblings) {
  const std::vector<fs::path> found = siblings.marked(target.filename(), old_marker);
  // Asked after the listing: another job may be between its two renames, with the only checkpoint moved aside.
  if (found.empty() || !holds_files(target)) return;
  sync_directory(target.parent_path());
  for (const fs::path& old : found) delete_directory(old);
}

/// A directory's new name must be durable before it is emptied, or a crash could bring it back half deleted.
void sync_names_of_trash(const fs::path& parent) {
  try {
    sync_directory(parent);
  } catch (const Error& error) {
    // That may need room for a file, and the trash is what makes room.
    if (error.code() != ErrorCode::no_space || is_on_local_storage(parent)) throw;
  }
}

/// Returns 0, or the reason for the failure.
int remove_trash(const fs::path& trash) {
  const int reason = until_uninterrupted([&](std::error_code& error) { fs::remove_all(trash, error); }).value();
  // Another process may be emptying the same trash.
  return reason == ENOENT ? 0 : reason;
}

void remove_all_trash(const Siblings& siblings) {
  const std::vector<fs::path> all_trash = siblings.marked("", trash_marker);
  if (all_trash.empty()) return;
  // After the listing, so that it covers the renames that others made as well.
  sync_names_of_trash(siblings.parent);
  for (const fs::path& trash : all_trash) remove_trash(trash);
}

/// Makes the renames so far durable. If that fails the save fails, so `undo` takes them back as far as it can.
template <class Undo>
void sync_or_undo(const fs::path& parent, Undo undo) {
  try {
    sync_directory(parent);
  } catch (...) {
    undo();
    throw;
  }
}

void rename_durably(const fs::path& partial, const fs::path& target) {
  rename_or_fail(partial, target);
  sync_or_undo(target.parent_path(), [&] { try_rename(target, partial); });
}

/// Leaves the old checkpoint under the name `partial`, or as NAME.old-ID.
void replace_durably(const fs::path& partial, const fs::path& target) {
  const int reason = try_rename(partial, target, RENAME_EXCHANGE);
  if (reason == 0) {
    sync_or_undo(target.parent_path(), [&] { try_rename(partial, target, RENAME_EXCHANGE); });
    return;
  }
  if (!is_unsupported(reason) && reason != EPERM) {
    throw system_error(reason, "replace it", target);
  }
  // While NAME is missing there must be one NAME.old-ID, or a reader could pick an older checkpoint.
  clear_moved_aside(target, {folder_of(target)});
  const fs::path aside = with_marked_id(target, old_marker, new_id());
  rename_or_fail(target, aside);
  try {
    rename_durably(partial, target);
  } catch (...) {
    try_rename(aside, target);
    throw;
  }
}

/// MPI-IO makes lock files beside the file that it opens, and overlooks a failure to remove them.
void remove_stray_files(const fs::path& partial) {
  for (const std::string& name : list_names(partial)) {
    std::error_code unknown;
    if (!format::is_file_name(name)) fs::remove(partial / name, unknown);
  }
}

void require_only_a_checkpoint(const fs::path& directory) {
  const std::optional<PathStatus> before = examine(directory);
  if (!format::has_stamp(directory / format::main_file)) {
    if (!before || examine(directory) != before) throw another_job_saves_to(directory);
    fail_on(directory.string(), ErrorCode::already_exists,
            "it is a directory that is not a checkpoint, and is never replaced: choose another path");
  }
  for (const std::string& name : list_names(directory)) {
    if (!format::is_file_name(name) && !name.starts_with(".nfs")) {
      fail_on(directory.string(), ErrorCode::already_exists,
              "it holds {}, which is no part of a checkpoint and would be lost: move that away first", name);
    }
  }
}

void check_target(const fs::path& target, Claim claim) {
  if (holds_files(target)) {
    require_only_a_checkpoint(target);
  } else if (claim != Claim::new_name || !find_moved_aside(target)) {
    return;
  }
  if (claim != Claim::overwrite) {
    fail_on(target.string(), ErrorCode::already_exists, "a checkpoint is already there: set overwrite to replace it");
  }
}

}  // namespace

fs::path resolve_target(const fs::path& path) {
  if (path.empty()) fail(ErrorCode::invalid_argument, "the path is empty");
  refuse_mistaken_path(path);
  const fs::path target = CacheWait().outlast(path, [&](Caching) {
    fs::path resolved;
    const std::error_code failure = until_uninterrupted(
        [&](std::error_code& error) { resolved = fs::weakly_canonical(fs::absolute(path), error); });
    if (failure) throw system_error(failure.value(), "examine", path);
    return resolved;
  });
  return target.has_filename() ? target : target.parent_path();
}

fs::path partial_path(const fs::path& target, std::string_view id) {
  return with_marked_id(target, partial_marker, id);
}

std::optional<std::string_view> target_of_partial(std::string_view name) {
  return strip_marked_id(name, partial_marker);
}

bool is_trash(std::string_view name) {
  return strip_marked_id(name, trash_marker) == "";
}

fs::path checked_target(const fs::path& path, Claim claim) {
  // A name that this host takes for missing does no harm: the server refuses a rename onto a checkpoint.
  if (std::error_code failure; fs::exists(path, failure) || failure) await_current_name(path);
  fs::path target = resolve_target(path);
  check_target(target, claim);
  return target;
}

Error another_job_saves_to(const fs::path& target) {
  return {ErrorCode::conflict, "another job is saving to the same path, or has deleted this save", target.string()};
}

void publish(const fs::path& partial, const fs::path& target, Claim claim, const Logger& log) {
  try {
    remove_stray_files(partial);
    sync_directory_of_new_files(partial);
    check_target(target, claim);
    // A plain rename refuses a directory with files in it, so of two jobs that race here only one wins.
    const bool replaces = claim == Claim::overwrite && holds_files(target);
    replaces ? replace_durably(partial, target) : rename_durably(partial, target);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::not_found) throw another_job_saves_to(target);
    throw;
  }
  try {
    if (claim != Claim::next_step) clear_leftovers(target);
  } catch (...) {
    log.warning(
        fmt::format("saved {}, but could not clear away older files: {}", target.string(), current_error().what()));
  }
}

void clear_leftovers(const fs::path& target, const fs::path& spared) {
  const Siblings siblings{folder_of(target)};
  for (const fs::path& partial : siblings.marked(target.filename(), partial_marker)) {
    if (partial != spared) delete_directory(partial);
  }
  clear_moved_aside(target, siblings);
  remove_all_trash(siblings);
}

std::optional<fs::path> find_moved_aside(const fs::path& target) {
  const std::vector<fs::path> found = Siblings{folder_of(target)}.marked(target.filename(), old_marker);
  if (found.empty()) return std::nullopt;
  return found.front();
}

void delete_directory(const fs::path& directory) {
  fs::path trash = fs::absolute(directory);
  const fs::path parent = trash.parent_path();
  if (!is_trash(trash.filename().native())) {
    trash = new_trash_path(parent);
    const int reason = try_rename(directory, trash);
    if (reason != 0 && reason != ENOENT) throw system_error(reason, "delete", directory);
  }
  // Another process was quicker, and may not have made that durable yet.
  if (!examine(trash)) return empty_trash(parent);
  sync_names_of_trash(parent);
  if (const int reason = remove_trash(trash)) throw system_error(reason, "delete", trash);
}

void empty_trash(const fs::path& parent) {
  remove_all_trash({folder_of(parent / "any")});
}

}  // namespace meshckpt::internal
