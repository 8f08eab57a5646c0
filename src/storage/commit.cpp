#include "storage/commit.hpp"

#include <fcntl.h>

#include <cerrno>
#include <cstdio>
#include <random>
#include <vector>

#include "base/errors.hpp"
#include "storage/file.hpp"
#include "storage/format.hpp"

namespace meshckpt::internal {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t id_digits = 16;
constexpr std::string_view partial_marker = ".partial-";
constexpr std::string_view old_marker = ".old-";
constexpr std::string_view trash_marker = ".trash-";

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

/// The entries beside `target` that are named `stem`, `marker` and an ID.
std::vector<fs::path> marked_siblings(const fs::path& target, std::string_view stem, std::string_view marker) {
  std::vector<fs::path> found;
  const fs::path parent = target.has_parent_path() ? target.parent_path() : ".";
  if (!fs::is_directory(parent)) return found;
  for (const fs::directory_entry& entry : fs::directory_iterator(parent)) {
    if (strip_marked_id(entry.path().filename().native(), marker) == stem) found.push_back(entry.path());
  }
  return found;
}

/// 0, or the reason for the failure.
int try_rename(const fs::path& from, const fs::path& to, unsigned flags = 0) {
  while (true) {
    const int result = flags == 0 ? ::rename(from.c_str(), to.c_str())
                                  : ::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), flags);
    if (result == 0) return 0;
    if (errno != EINTR) return errno;
  }
}

void rename_directory(const fs::path& from, const fs::path& to) {
  if (const int reason = try_rename(from, to); reason != 0) {
    throw system_error(reason, fmt::format("rename it to {}", to.filename().string()), from);
  }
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
  rename_directory(partial, target);
  sync_or_undo(target.parent_path(), [&] { try_rename(target, partial); });
}

/// Leaves the old checkpoint under the name `partial`, or as NAME.old-ID.
void replace_durably(const fs::path& partial, const fs::path& target) {
  const int reason = try_rename(partial, target, RENAME_EXCHANGE);
  if (reason == 0) {
    sync_or_undo(target.parent_path(), [&] { try_rename(partial, target, RENAME_EXCHANGE); });
    return;
  }
  if (reason != EINVAL && reason != ENOSYS && reason != EOPNOTSUPP && reason != EPERM) {
    throw system_error(reason, "replace it", target);
  }
  // While NAME is missing there must be one NAME.old-ID, or a reader could pick an older checkpoint.
  sync_directory(target.parent_path());
  for (const fs::path& stale : marked_siblings(target, target.filename().native(), old_marker)) delete_directory(stale);
  const fs::path aside = with_marked_id(target, old_marker, new_id());
  rename_directory(target, aside);
  try {
    rename_durably(partial, target);
  } catch (...) {
    try_rename(aside, target);
    throw;
  }
}

void clear_leftovers(const fs::path& target) {
  for (const std::string_view marker : {old_marker, partial_marker}) {
    for (const fs::path& left : marked_siblings(target, target.filename().native(), marker)) delete_directory(left);
  }
}

bool holds_files(const fs::path& target) {
  if (!fs::exists(target)) return false;
  if (!fs::is_directory(target)) {
    fail_on(target.string(), ErrorCode::already_exists, "it is a file, not a checkpoint, and is never replaced");
  }
  return !fs::is_empty(target);
}

void require_only_a_checkpoint(const fs::path& directory) {
  if (!format::has_stamp(directory / format::main_file)) {
    fail_on(directory.string(), ErrorCode::already_exists,
            "it is a directory that is not a checkpoint, and is never replaced: choose another path");
  }
  for (const fs::directory_entry& entry : fs::directory_iterator(directory)) {
    const std::string name = entry.path().filename().string();
    if (!format::is_file_name(name) && !name.starts_with(".nfs")) {
      fail_on(directory.string(), ErrorCode::already_exists,
              "it holds {}, which is no part of a checkpoint and would be lost: move that away first", name);
    }
  }
}

}  // namespace

std::string new_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

fs::path resolve_target(const fs::path& path) {
  if (path.empty()) fail(ErrorCode::invalid_argument, "the path is empty");
  const fs::path target = fs::weakly_canonical(fs::absolute(path));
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

void check_target(const fs::path& target, bool overwrite) {
  if (holds_files(target)) {
    require_only_a_checkpoint(target);
  } else if (overwrite || !find_moved_aside(target)) {
    return;
  }
  if (!overwrite) {
    fail_on(target.string(), ErrorCode::already_exists, "a checkpoint is already there: set overwrite to replace it");
  }
}

void publish(const fs::path& partial, const fs::path& target, bool overwrite, const Logger& log) {
  sync_directory(partial);
  check_target(target, overwrite);
  // A plain rename refuses a directory with files in it, so of two jobs that race here only one wins.
  if (overwrite && holds_files(target)) {
    replace_durably(partial, target);
  } else {
    rename_durably(partial, target);
  }
  try {
    clear_leftovers(target);
  } catch (...) {
    log.warning(
        fmt::format("saved {}, but could not clear away older files: {}", target.string(), current_error().what()));
  }
}

std::optional<fs::path> find_moved_aside(const fs::path& target) {
  const std::vector<fs::path> found = marked_siblings(target, target.filename().native(), old_marker);
  if (found.empty()) return std::nullopt;
  return found.front();
}

void delete_directory(const fs::path& directory) {
  const fs::path parent = fs::absolute(directory).parent_path();
  if (!is_trash(directory.filename().native())) {
    const int reason = try_rename(directory, with_marked_id(parent / "", trash_marker, new_id()));
    if (reason == ENOENT) return;
    if (reason != 0) throw system_error(reason, "delete", directory);
  }
  // Trash that a crash left goes too, so this sync covers renames that others made as well.
  const std::vector<fs::path> all_trash = marked_siblings(parent / "any", "", trash_marker);
  sync_directory(parent);
  for (const fs::path& trash : all_trash) {
    std::error_code failure;
    fs::remove_all(trash, failure);
    // Another process may be emptying the same trash.
    if (failure && failure.value() != ENOENT) throw system_error(failure.value(), "delete", trash);
  }
}

}  // namespace meshckpt::internal
