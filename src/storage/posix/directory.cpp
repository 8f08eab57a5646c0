#include "storage/posix/directory.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>
#include <random>

#include "base/errors.hpp"
#include "storage/posix/file.hpp"
#include "storage/posix/system_call.hpp"

namespace meshckpt::internal {
namespace {

int reason_of(int result) {
  return result == 0 ? 0 : errno;
}

/// Holds on to what a name is, so that no other file gets its inode number meanwhile.
class HeldInode {
 public:
  explicit HeldInode(const std::filesystem::path& path)
      : descriptor_(retry_interrupted([&] { return ::open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC); })),
        failure_(descriptor_ < 0 ? errno : 0) {}
  ~HeldInode() {
    if (descriptor_ >= 0) ::close(descriptor_);
  }
  HeldInode(const HeldInode&) = delete;
  HeldInode& operator=(const HeldInode&) = delete;

  [[nodiscard]] int failure() const noexcept { return failure_; }

  [[nodiscard]] bool is_at(const std::filesystem::path& path) const {
    struct stat held {};
    struct stat named {};
    return retry_interrupted([&] { return ::fstat(descriptor_, &held); }) == 0 &&
           retry_interrupted([&] { return ::lstat(path.c_str(), &named); }) == 0 && held.st_ino == named.st_ino;
  }

 private:
  int descriptor_;
  int failure_;
};

// On Lustre and BeeGFS the sync of a directory does nothing, and reports success. The first sync of a new file does
// reach Lustre's metadata server, which then commits its journal, with all earlier changes of names.
void sync_a_new_file_in(const std::filesystem::path& directory) {
  const std::filesystem::path path = new_trash_path(directory);
  File file = File::create(path);
  FirstFailure failure;
  failure.attempt([&] { file.sync_and_close(); });
  failure.always([&] { remove_file(path); });
  if (const auto& error = failure.error()) throw Error(*error);
}

}  // namespace

std::string new_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

std::filesystem::path new_trash_path(const std::filesystem::path& directory) {
  return directory / fmt::format("{}{}", trash_marker, new_id());
}

std::optional<PathStatus> examine(const std::filesystem::path& path) {
  struct stat status {};
  if (retry_interrupted([&] { return ::stat(path.c_str(), &status); }) == 0) {
    return PathStatus{S_ISDIR(status.st_mode), status.st_ino};
  }
  if (errno != ENOENT && errno != ENOTDIR) throw system_error(errno, "examine", path);
  return std::nullopt;
}

std::vector<std::string> list_names(const std::filesystem::path& directory) {
  std::vector<std::string> names;
  const std::error_code failure = until_uninterrupted([&](std::error_code& error) {
    names.clear();
    for (std::filesystem::directory_iterator entry(directory, error), end; entry != end; entry.increment(error)) {
      names.push_back(entry->path().filename());
    }
  });
  if (failure && failure.value() != ENOENT && failure.value() != ENOTDIR) {
    throw system_error(failure.value(), "list", directory);
  }
  return names;
}

std::int64_t bytes_in_folder(const std::filesystem::path& folder) {
  std::int64_t total = 0;
  std::error_code error;
  for (std::filesystem::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    std::error_code gone;
    const std::uintmax_t bytes = at->file_size(gone);
    if (!gone) total += static_cast<std::int64_t>(bytes);
  }
  return total;
}

void sync_directory(const std::filesystem::path& path) {
  if (!is_on_local_storage(path)) sync_a_new_file_in(path);
  sync_directory_of_new_files(path);
}

void sync_directory_of_new_files(const std::filesystem::path& path) {
  const int descriptor = retry_interrupted([&] { return ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); });
  if (descriptor < 0) throw system_error(errno, "open", path);
  const int reason = reason_of(retry_interrupted([&] { return ::fsync(descriptor); }));
  ::close(descriptor);
  if (reason != 0 && !is_unsupported(reason)) throw system_error(reason, "sync", path);
}

void make_directory(const std::filesystem::path& path) {
  const int reason = reason_of(retry_interrupted([&] { return ::mkdir(path.c_str(), 0777); }));
  if (reason == 0 || examine(path).value_or(PathStatus{}).is_directory) return;
  throw system_error(reason, "make the directory", path);
}

void make_directories(const std::filesystem::path& path) {
  const std::filesystem::path absolute = std::filesystem::absolute(path);
  if (examine(absolute).value_or(PathStatus{}).is_directory) return;
  make_directories(absolute.parent_path());
  make_directory(absolute);
  try {
    sync_directory(absolute.parent_path());
  } catch (const Error&) {
    // The next call would take it for durable.
    ::rmdir(absolute.c_str());
    throw;
  }
}

int try_rename(const std::filesystem::path& from, const std::filesystem::path& to, unsigned flags) {
  const HeldInode moved(from);
  if (moved.failure() != 0) return moved.failure();
  const int reason = reason_of(retry_interrupted([&] {
    return flags == 0 ? ::rename(from.c_str(), to.c_str())
                      : ::renameat2(AT_FDCWD, from.c_str(), AT_FDCWD, to.c_str(), flags);
  }));
  // An exchange that is carried out twice succeeds, and has changed nothing.
  if (reason == 0) return flags == RENAME_EXCHANGE && moved.is_at(from) ? EOPNOTSUPP : 0;
  return moved.is_at(to) ? 0 : reason;
}

void rename_or_fail(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (const int reason = try_rename(from, to)) {
    throw system_error(reason, fmt::format("rename it to {}", to.filename().string()), from);
  }
}

int try_link(const std::filesystem::path& from, const std::filesystem::path& to) {
  const int reason = reason_of(retry_interrupted([&] { return ::link(from.c_str(), to.c_str()); }));
  return reason == EEXIST && HeldInode(from).is_at(to) ? 0 : reason;
}

void remove_file(const std::filesystem::path& path) {
  const int reason = reason_of(retry_interrupted([&] { return ::unlink(path.c_str()); }));
  if (reason != 0 && reason != ENOENT) throw system_error(reason, "delete", path);
}

}  // namespace meshckpt::internal
