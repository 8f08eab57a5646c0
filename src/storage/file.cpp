#include "storage/file.hpp"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace meshckpt::internal {
namespace {

template <class Call>
auto retry_interrupted(Call call) {
  auto result = call();
  while (result < 0 && errno == EINTR) result = call();
  return result;
}

bool is_unsupported(int error_number) {
  return error_number == EOPNOTSUPP || error_number == ENOSYS || error_number == EINVAL;
}

struct stat status_of(int descriptor, const std::filesystem::path& path) {
  struct stat status {};
  if (retry_interrupted([&] { return ::fstat(descriptor, &status); }) != 0) throw system_error(errno, "examine", path);
  return status;
}

void write_back(int descriptor, const std::filesystem::path& path, std::int64_t offset, std::int64_t bytes,
                unsigned flags) {
  if (retry_interrupted([&] { return ::sync_file_range(descriptor, offset, bytes, flags); }) == 0) return;
  // A failed write that is reported here is not reported again by the sync. EPERM is a sandbox that bars the call.
  if (!is_unsupported(errno) && errno != EPERM) throw system_error(errno, "write", path);
}

/// Such a file system has no second node that could lag behind.
bool is_on_local_storage(std::filesystem::path path) {
  struct statfs system {};
  while (::statfs(path.c_str(), &system) != 0) {
    if (!path.has_relative_path()) return false;
    path = path.parent_path();
  }
  constexpr std::array<std::uint32_t, 4> local = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, TMPFS_MAGIC};
  return std::ranges::count(local, static_cast<std::uint32_t>(system.f_type)) > 0;
}

}  // namespace

File::File(const std::filesystem::path& path, int flags)
    : path_(path), descriptor_(retry_interrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); })) {
  if (descriptor_ < 0) throw system_error(errno, (flags & O_CREAT) != 0 ? "create" : "open", path);
}

File File::open_to_read(const std::filesystem::path& path) {
  File file(path, O_RDONLY | O_NONBLOCK);
  if (!S_ISREG(status_of(file.descriptor_, path).st_mode)) {
    fail_on(path.string(), ErrorCode::invalid_argument, "not a regular file");
  }
  return file;
}

File File::open_to_write(const std::filesystem::path& path) {
  return {path, O_WRONLY};
}

File File::create(const std::filesystem::path& path) {
  return {path, O_WRONLY | O_CREAT | O_EXCL};
}

File::File(File&& other) noexcept : path_(std::move(other.path_)), descriptor_(std::exchange(other.descriptor_, -1)) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

File::~File() {
  if (descriptor_ >= 0) ::close(descriptor_);
}

std::int64_t File::size() const {
  return status_of(descriptor_, path_).st_size;
}

void File::read(std::int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t done = retry_interrupted([&] { return ::pread(descriptor_, out.data(), out.size(), offset); });
    if (done < 0) throw system_error(errno, "read", path_);
    if (done == 0) fail_on(path_.string(), ErrorCode::corrupt, "the file is truncated: it ends before byte {}", offset);
    offset += done;
    out = out.subspan(static_cast<std::size_t>(done));
  }
}

std::string File::read_text(std::int64_t offset, std::int64_t bytes) const {
  std::string text(static_cast<std::size_t>(bytes), '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

bool File::is_cached(std::int64_t offset) const noexcept {
  const std::int64_t page_bytes = ::sysconf(_SC_PAGESIZE);
  void* page = ::mmap(nullptr, page_bytes, PROT_NONE, MAP_SHARED, descriptor_, offset / page_bytes * page_bytes);
  if (page == MAP_FAILED) return true;
  unsigned char state = 1;
  (void)::mincore(page, page_bytes, &state);
  ::munmap(page, page_bytes);
  return (state & 1U) != 0;
}

std::optional<std::int64_t> File::read_direct(std::int64_t offset, std::span<std::byte> out) const {
  if (::fcntl(descriptor_, F_SETFL, O_DIRECT) != 0) return std::nullopt;
  const ssize_t done = retry_interrupted([&] { return ::pread(descriptor_, out.data(), out.size(), offset); });
  const int error_number = errno;
  if (::fcntl(descriptor_, F_SETFL, 0) != 0) throw system_error(errno, "read", path_);
  if (done >= 0) return done;
  if (is_unsupported(error_number) || error_number == EFAULT) return std::nullopt;
  throw system_error(error_number, "read", path_);
}

void File::write(std::int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t done = retry_interrupted([&] { return ::pwrite(descriptor_, bytes.data(), bytes.size(), offset); });
    if (done <= 0) throw system_error(done < 0 ? errno : EIO, "write", path_);
    offset += done;
    bytes = bytes.subspan(static_cast<std::size_t>(done));
  }
}

void File::reserve(std::int64_t bytes) const {
  struct statfs system {};
  const bool known = ::fstatfs(descriptor_, &system) == 0 && system.f_blocks > 0;
  // On tmpfs, fallocate has one rank clear all the pages that the others are about to fill.
  if (!known || system.f_type != TMPFS_MAGIC) {
    if (retry_interrupted([&] { return ::fallocate(descriptor_, 0, 0, bytes); }) == 0) return;
    if (!is_unsupported(errno)) throw system_error(errno, "reserve " + format_bytes(bytes), path_);
  }
  const double free_bytes = static_cast<double>(system.f_bfree) * static_cast<double>(system.f_bsize);
  if (known && free_bytes < static_cast<double>(bytes)) {
    throw system_error(ENOSPC, "reserve " + format_bytes(bytes), path_);
  }
  if (retry_interrupted([&] { return ::ftruncate(descriptor_, bytes); }) != 0) {
    throw system_error(errno, "grow to " + format_bytes(bytes), path_);
  }
}

void File::start_writeback(std::int64_t offset, std::int64_t bytes) const {
  write_back(descriptor_, path_, offset, bytes, SYNC_FILE_RANGE_WRITE);
}

void File::finish_writeback(std::int64_t offset, std::int64_t bytes) const {
  write_back(descriptor_, path_, offset, bytes,
             SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
  (void)::posix_fadvise(descriptor_, offset, bytes, POSIX_FADV_DONTNEED);
}

void File::sync() const {
  if (retry_interrupted([&] { return ::fsync(descriptor_); }) != 0) throw system_error(errno, "sync", path_);
}

void File::close() {
  // Linux frees the descriptor even when interrupted.
  if (::close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) throw system_error(errno, "close", path_);
}

File open_when_visible(File (*open)(const std::filesystem::path&), const std::filesystem::path& path) {
  using namespace std::chrono_literals;
  for (auto pause = 2ms;; pause *= 2) {
    try {
      return open(path);
    } catch (const Error& error) {
      if (error.code() != ErrorCode::not_found || pause > 2s || is_on_local_storage(path)) throw;
    }
    std::this_thread::sleep_for(pause);
    // Opening the directories above makes an NFS client check what it has cached of them.
    for (const auto& above : {path.parent_path().parent_path(), path.parent_path()}) {
      std::error_code unknown;
      const std::filesystem::directory_iterator listing(above, unknown);
    }
  }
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

void sync_directory(const std::filesystem::path& path) {
  const int descriptor = retry_interrupted([&] { return ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); });
  if (descriptor < 0) throw system_error(errno, "open", path);
  const int error_number = retry_interrupted([&] { return ::fsync(descriptor); }) == 0 ? 0 : errno;
  ::close(descriptor);
  if (error_number != 0 && !is_unsupported(error_number)) throw system_error(error_number, "sync", path);
}

void make_directory(const std::filesystem::path& path) {
  if (retry_interrupted([&] { return ::mkdir(path.c_str(), 0777); }) != 0)
    throw system_error(errno, "make the directory", path);
}

void make_directories(const std::filesystem::path& path) {
  const std::filesystem::path absolute = std::filesystem::absolute(path);
  const auto is_there = [&] { return examine(absolute).value_or(PathStatus{}).is_directory; };
  if (is_there()) return;
  make_directories(absolute.parent_path());
  try {
    make_directory(absolute);
  } catch (const Error&) {
    if (!is_there()) throw;
  }
  try {
    sync_directory(absolute.parent_path());
  } catch (const Error&) {
    // The next call would take it for durable.
    ::rmdir(absolute.c_str());
    throw;
  }
}

}  // namespace meshckpt::internal
