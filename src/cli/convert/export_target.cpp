#include "cli/convert/export_target.hpp"

#include <cerrno>
#include <cstdio>
#include <set>

#include "cli/convert/conversion.hpp"
#include "storage/posix/caches.hpp"
#include "storage/posix/file.hpp"
#include "storage/posix/mistaken_path.hpp"
#include "storage/posix/space.hpp"
#include "storage/sources/safetensors_format.hpp"
#include "storage/write/commit.hpp"

namespace meshckpt::internal::cli {
namespace {

namespace fs = std::filesystem;

/// A link to a file is replaced, not followed: in a Hugging Face cache its target is shared.
fs::path resolve_export_path(const fs::path& path, ExportTarget::Kind kind) {
  refuse_mistaken_path(path);
  await_current_name(path);
  if (kind == ExportTarget::Kind::folder) return resolve_target(path);
  return resolve_target(fs::absolute(path).parent_path()) / path.filename();
}

/// Fails if `to` has appeared, on every file system that has either way to tell.
void rename_if_free(const fs::path& from, const fs::path& to) {
  int reason = try_rename(from, to, RENAME_NOREPLACE);
  if (reason != 0 && reason != EEXIST) reason = try_link(from, to);
  if (reason == 0) return;
  if (reason == EEXIST) throw system_error(reason, "put it in place", to);
  rename_or_fail(from, to);
}

/// Gives the file `from` the name `to` as well. Where there are no hard links it is moved.
void link_over(const fs::path& from, const fs::path& to) {
  // Not by a rename onto the old file, after which GlusterFS can go on serving that one to hosts that were reading it.
  remove_file(to);
  if (try_link(from, to) != 0) rename_or_fail(from, to);
}

template <class Predicate>
std::vector<fs::path> entries_named(const fs::path& folder, Predicate wanted) {
  std::vector<fs::path> found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (wanted(entry.path().filename().string())) found.push_back(entry.path());
  }
  return found;
}

}  // namespace

ExportTarget::ExportTarget(const fs::path& path, Kind kind, bool force, std::span<const ExportFile> files)
    : path_(resolve_export_path(path, kind)),
      kind_(kind),
      force_(force),
      files_(files),
      into_folder_(kind == Kind::folder && fs::is_directory(path_)),
      stem_(into_folder_ ? path_ / ".model" : path_),
      staging_(partial_path(stem_, new_id())) {
  check();
  make_directories(staging_);
  try {
    std::vector<PlannedFile> planned;
    for (const ExportFile& file : files_) {
      planned.push_back({staging_ / file.name, file.bytes()});
      File::create(planned.back().path).close();
    }
    require_space(planned);
    reserve_space(planned);
  } catch (...) {
    remove_staging();
    throw;
  }
}

ExportTarget::~ExportTarget() {
  if (!staging_is_live_) remove_staging();
}

void ExportTarget::remove_staging() const {
  std::error_code ignored;
  fs::remove_all(staging_, ignored);
}

void ExportTarget::check() const {
  const auto refuse = [&](std::string_view why) { fail_on(path_.string(), ErrorCode::already_exists, "{}", why); };
  refuse_within_checkpoint(kind_ == Kind::file ? path_.parent_path() : path_, path_);
  if (!fs::exists(fs::symlink_status(path_))) return;
  if (kind_ == Kind::file) {
    if (fs::is_directory(path_)) refuse("it is a folder, and is never replaced by a file");
    if (!force_) refuse("it exists: replace it with --force");
    return;
  }
  if (!fs::is_directory(path_)) refuse("it is not a folder; the name of a single file must end in .safetensors");
  const auto is_content = [&](const std::string& name) { return target_of_partial(name) != stem_.filename().native(); };
  if (!force_ && !entries_named(path_, is_content).empty()) {
    refuse("the folder is not empty: --force replaces the weights in it, and keeps its other files");
  }
}

void ExportTarget::publish() {
  check();
  if (kind_ == Kind::file) {
    publish_file();
  } else if (into_folder_) {
    publish_into_folder();
  } else {
    publish_new_folder();
  }
  clear_killed_exports(staging_);
}

void clear_killed_exports(const fs::path& own_staging) {
  const std::string own_name = own_staging.filename().string();
  const auto is_leftover = [&](const std::string& name) {
    return name != own_name && target_of_partial(name) == target_of_partial(own_name);
  };
  for (const fs::path& leftover : entries_named(own_staging.parent_path(), is_leftover)) delete_directory(leftover);
  empty_trash(own_staging.parent_path());
}

void ExportTarget::publish_file() {
  (force_ ? rename_or_fail : rename_if_free)(staging_ / files_[0].name, path_);
  sync_directory(path_.parent_path());
}

void ExportTarget::publish_new_folder() {
  write_new_file(staging_ / safetensors::index_file_name, index_of(files_));
  sync_directory(staging_);
  rename_or_fail(staging_, path_);
  sync_directory(path_.parent_path());
}

void ExportTarget::install_index(const std::string& prefix) const {
  write_new_file(staging_ / safetensors::index_file_name, index_of(files_, prefix));
  rename_or_fail(staging_ / safetensors::index_file_name, path_ / safetensors::index_file_name);
}

void ExportTarget::publish_into_folder() {
  // The new shards may need the names of the old. So the index first points to them where they were written.
  sync_directory(staging_);
  install_index(staging_.filename().string() + "/");
  staging_is_live_ = true;
  sync_directory(path_);
  fs::remove(path_ / safetensors::single_file_name);  // readers prefer it to an index
  sync_directory(path_);

  std::set<std::string> names;
  for (const ExportFile& file : files_) {
    link_over(staging_ / file.name, path_ / file.name);
    names.insert(file.name);
  }
  sync_directory(path_);
  install_index("");
  sync_directory(path_);
  staging_is_live_ = false;

  const auto is_old_shard = [&](const std::string& name) { return is_shard_name(name) && !names.contains(name); };
  for (const fs::path& old : entries_named(path_, is_old_shard)) fs::remove(old);
}

}  // namespace meshckpt::internal::cli
