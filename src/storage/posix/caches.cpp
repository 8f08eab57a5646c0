#include "storage/posix/caches.hpp"

#include <dirent.h>
#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <memory>
#include <thread>

#include "base/errors.hpp"
#include "base/host_name.hpp"
#include "storage/posix/directory.hpp"
#include "storage/posix/system_call.hpp"

namespace meshckpt::internal {
namespace {

/// FUSE clients keep names and attributes for a second, in up to two layers. NFS checks its own when a folder is
/// opened.
constexpr std::chrono::seconds cache_lifetime{3};
/// For a name that is known to be stale. On GlusterFS one has been seen to last for five seconds.
constexpr std::chrono::seconds stale_name_patience{10};

std::chrono::milliseconds pause_and_double(std::chrono::milliseconds pause) {
  std::this_thread::sleep_for(pause);
  return std::min(2 * pause, std::chrono::milliseconds(250));
}

/// A folder as the server has it. Clients ask for that at each listing, whatever they have cached of single names.
class ServerListing {
 public:
  explicit ServerListing(const std::filesystem::path& folder) : folder_(folder) {
    do {
      inodes_.clear();
      const std::unique_ptr<DIR, int (*)(DIR*)> opened(::opendir(folder.c_str()), ::closedir);
      failure_ = opened ? read_entries(opened.get()) : errno;
    } while (failure_ == EINTR);
  }

  /// Without permission to list it, say, it tells nothing.
  [[nodiscard]] bool tells() const { return failure_ == 0 || failure_ == ENOENT || failure_ == ESTALE; }
  [[nodiscard]] bool lists(const std::string& name) const { return inodes_.contains(name); }

  [[nodiscard]] bool agrees_with_lookup(const std::string& name) const {
    struct stat found {};
    const int reason = retry_interrupted([&] { return ::lstat((folder_ / name).c_str(), &found); }) == 0 ? 0 : errno;
    if (reason == ENOENT) return !lists(name);
    if (reason != 0) return reason != ESTALE;
    return lists(name) && (found.st_ino == inodes_.at(name) || !has_comparable_inodes(found.st_dev));
  }

  [[nodiscard]] bool agrees_with_all_lookups() const {
    return std::ranges::all_of(
        inodes_, [this](const auto& entry) { return entry.first.starts_with('.') || agrees_with_lookup(entry.first); });
  }

 private:
  /// A mount point is listed with the number of what it hides, and some clients make numbers up for a listing. The
  /// folder's own entries show that: "." in it and, unless it is the top of its file system, its name above it.
  [[nodiscard]] bool has_comparable_inodes(dev_t device) const {
    struct stat own {};
    struct stat above {};
    if (retry_interrupted([&] { return ::stat(folder_.c_str(), &own); }) != 0 || own.st_dev != device ||
        !lists_as(".", own.st_ino))
      return false;
    std::error_code failure;
    const std::filesystem::path real = std::filesystem::canonical(folder_, failure);
    if (failure || retry_interrupted([&] { return ::stat(real.parent_path().c_str(), &above); }) != 0 ||
        above.st_dev != device)
      return true;
    const ServerListing listing(real.parent_path());
    return !listing.lists(real.filename()) || listing.lists_as(real.filename(), own.st_ino);
  }

  [[nodiscard]] bool lists_as(const std::string& name, ino_t inode) const {
    return lists(name) && inodes_.at(name) == inode;
  }

  int read_entries(DIR* opened) {
    while (true) {
      errno = 0;
      const dirent* entry = ::readdir(opened);  // NOLINT(concurrency-mt-unsafe): no other thread has this stream
      if (entry == nullptr) return errno;
      inodes_.emplace(entry->d_name, entry->d_ino);
    }
  }

  std::filesystem::path folder_;
  std::map<std::string, ino_t> inodes_;
  int failure_ = 0;
};

/// Lists `folder` until `is_current` holds, and returns whether it ever did.
template <class IsCurrent>
bool await_listing(const std::filesystem::path& folder, IsCurrent is_current) {
  if (is_on_local_storage(folder)) return true;
  const auto end = std::chrono::steady_clock::now() + stale_name_patience;
  for (std::chrono::milliseconds pause{2}; std::chrono::steady_clock::now() < end; pause = pause_and_double(pause)) {
    const ServerListing listing(folder);
    if (!listing.tells() || is_current(listing)) return true;
  }
  return false;
}

std::filesystem::path absolute_name(const std::filesystem::path& path) {
  std::error_code no_working_directory;
  std::filesystem::path absolute = std::filesystem::absolute(path, no_working_directory);
  while (absolute.has_relative_path() && (!absolute.has_filename() || absolute.filename() == ".")) {
    absolute = absolute.parent_path();
  }
  return absolute;
}

bool is_missing(const std::filesystem::path& path) {
  struct stat status {};
  return retry_interrupted([&] { return ::lstat(path.c_str(), &status); }) != 0 && errno == ENOENT;
}

template <class Reach>
auto reach_new(const std::filesystem::path& path, Reach reach) {
  try {
    return CacheWait().outlast(path, reach);
  } catch (const Error& error) {
    if (error.code() != ErrorCode::not_found) throw;
    fail_on(path.string(), ErrorCode::not_found, "one rank has made it, but {}", not_shared);
  }
}

}  // namespace

void await_current_name(const std::filesystem::path& path) {
  const std::filesystem::path absolute = absolute_name(path);
  if (!absolute.has_relative_path() || absolute.filename() == "..") return;
  const std::filesystem::path folder = absolute.parent_path();
  const std::string name = absolute.filename();
  bool is_listed = false;
  bool folder_is_current = false;
  const bool is_current = await_listing(folder, [&](const ServerListing& listing) {
    is_listed = listing.lists(name);
    if (is_listed || std::exchange(folder_is_current, true)) return listing.agrees_with_lookup(name);
    // That may have been the listing of a folder which has been replaced itself.
    await_current_name(folder);
    return false;
  });
  if (!is_current && is_listed && is_missing(absolute)) {
    fail_on(path.string(), ErrorCode::io, "its folder lists it, but {} cannot reach it", host_name());
  }
}

void await_current_names_in(const std::filesystem::path& folder) {
  await_listing(folder, [](const ServerListing& listing) { return listing.agrees_with_all_lookups(); });
}

bool CacheWait::wait_for_another_try(const std::filesystem::path& path, const Error& error) {
  if (!may_come_from_a_cache(error)) return false;
  const auto now = std::chrono::steady_clock::now();
  if (is_on_local_storage(path)) {
    end_ = now;
    return error.code() == ErrorCode::corrupt;
  }
  auto unset = std::chrono::steady_clock::time_point::max();
  end_.compare_exchange_strong(unset, now + cache_lifetime);
  if (now < end_.load()) pause_ = pause_and_double(pause_);
  await_current_name(absolute_name(path).parent_path());
  await_current_name(path);
  if (existence_ == Existence::unknown && is_missing(path)) end_ = now;
  return true;
}

File create_in_new_folder(const std::filesystem::path& path) {
  return reach_new(path.parent_path(), [&](Caching) { return File::create(path); });
}

File join_in_writing(const std::filesystem::path& path) {
  return reach_new(path, [&](Caching) { return File::open_to_write(path); });
}

}  // namespace meshckpt::internal
