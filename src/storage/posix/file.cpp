#include "storage/posix/file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <mutex>
#include <utility>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "storage/posix/directory.hpp"
#include "storage/posix/system_call.hpp"

namespace meshckpt::internal {
namespace {

/// For a call on an open file. GlusterFS says ENOENT where NFS says ESTALE, which must not pass for a missing
/// checkpoint.
Error failure_of_open_file(int reason, std::string_view verb, const std::filesystem::path& path) {
  return system_error(reason == ENOENT ? ESTALE : reason, verb, path);
}

/// Whether a file that would not open, for being missing, is there by name all the same.
bool is_stale(const std::filesystem::path& path) {
  return !is_on_local_storage(path) && examine(path);
}

struct stat status_of(int descriptor, const std::filesystem::path& path) {
  struct stat status {};
  if (retry_interrupted([&] { return ::fstat(descriptor, &status); }) != 0)
    throw failure_of_open_file(errno, "examine", path);
  return status;
}

void write_back(int descriptor, const std::filesystem::path& path, std::int64_t offset, std::int64_t bytes,
                unsigned flags) {
  if (retry_interrupted([&] { return ::sync_file_range(descriptor, offset, bytes, flags); }) == 0) return;
  // A failed write that is reported here is not reported again by the sync. EPERM is a sandbox that bars the call.
  if (!is_unsupported(errno) && errno != EPERM) throw system_error(errno, "write", path);
}

void close_descriptor(int descriptor, const std::filesystem::path& path) {
  // Linux frees the descriptor even when interrupted.
  if (::close(descriptor) != 0 && errno != EINTR) throw system_error(errno, "close", path);
}

/// What `mincore` says of the page that holds this byte, or nothing if the file cannot be asked.
std::optional<bool> residence_of(int descriptor, std::int64_t offset) noexcept {
  const std::int64_t page_bytes = ::sysconf(_SC_PAGESIZE);
  void* page = ::mmap(nullptr, page_bytes, PROT_NONE, MAP_SHARED, descriptor, offset / page_bytes * page_bytes);
  if (page == MAP_FAILED) return std::nullopt;
  unsigned char state = 0;
  const int result = ::mincore(page, page_bytes, &state);
  ::munmap(page, page_bytes);
  return result == 0 ? std::optional((state & 1U) != 0) : std::nullopt;
}

}  // namespace

struct File::Direct {
  explicit Direct(int flags) : access_mode(flags & O_ACCMODE) {}

  int access_mode;
  std::mutex mutex;
  std::optional<int> descriptor;
};

File::File(const std::filesystem::path& path, int flags)
    : path_(path),
      direct_(std::make_unique<Direct>(flags)),
      descriptor_(retry_interrupted([&] { return ::open(path.c_str(), flags | O_CLOEXEC, 0666); })) {
  if (descriptor_ >= 0) return;
  const int reason = errno;
  throw system_error(reason == ENOENT && is_stale(path) ? ESTALE : reason, (flags & O_CREAT) != 0 ? "create" : "open",
                     path);
}

File File::open_to_read(const std::filesystem::path& path, Caching caching) {
  File file(path, O_RDONLY | O_NONBLOCK);
  if (!S_ISREG(status_of(file.descriptor_, path).st_mode)) {
    fail_on(path.string(), ErrorCode::invalid_argument, "not a regular file");
  }
  file.caching_ = caching;
  if (caching == Caching::bypassed) file.drop_cached_pages();
  return file;
}

File File::open_to_write(const std::filesystem::path& path) {
  return {path, O_RDWR};
}

File File::create(const std::filesystem::path& path) {
  return {path, O_WRONLY | O_CREAT | O_EXCL};
}

File::File(File&& other) noexcept
    : path_(std::move(other.path_)),
      direct_(std::move(other.direct_)),
      descriptor_(std::exchange(other.descriptor_, -1)),
      caching_(other.caching_) {}

File& File::operator=(File&& other) noexcept {
  std::swap(path_, other.path_);
  std::swap(direct_, other.direct_);
  std::swap(descriptor_, other.descriptor_);
  std::swap(caching_, other.caching_);
  return *this;
}

File::~File() {
  if (direct_ && direct_->descriptor >= 0) ::close(*direct_->descriptor);
  if (descriptor_ >= 0) ::close(descriptor_);
}

// Not by name, which may be another file's by now.
int File::direct_descriptor() const {
  const std::scoped_lock lock(direct_->mutex);
  if (direct_->descriptor) return *direct_->descriptor;
  const std::string link = fmt::format("/proc/self/fd/{}", descriptor_);
  const int opened =
      retry_interrupted([&] { return ::open(link.c_str(), direct_->access_mode | O_DIRECT | O_CLOEXEC); });
  const int reason = opened < 0 ? errno : 0;
  struct stat unused {};
  const bool is_gone = reason == ESTALE || (reason == ENOENT && ::lstat(link.c_str(), &unused) == 0);
  if (is_gone) throw failure_of_open_file(reason, "open", path_);
  return direct_->descriptor.emplace(opened);
}

File::Status File::status() const {
  const struct stat status = status_of(descriptor_, path_);
  // Only ever compared, so a time that is too far off may wrap around.
  const std::uint64_t modified_ns =
      static_cast<std::uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 + status.st_mtim.tv_nsec;
  return {status.st_size, status.st_ino, modified_ns, status.st_dev};
}

void File::read(std::int64_t offset, std::span<std::byte> out) const {
  if (caching_ == Caching::bypassed && !out.empty()) {
    const std::int64_t done = read_past_cache(offset, out);
    offset += done;
    out = out.subspan(done);
  }
  while (!out.empty()) {
    const ssize_t done = retry_interrupted([&] { return ::pread(descriptor_, out.data(), out.size(), offset); });
    if (done < 0) throw failure_of_open_file(errno, "read", path_);
    if (done == 0) fail_on(path_.string(), ErrorCode::corrupt, "the file is truncated: it ends before byte {}", offset);
    offset += done;
    out = out.subspan(static_cast<std::size_t>(done));
  }
}

std::int64_t File::read_past_cache(std::int64_t offset, std::span<std::byte> out) const {
  const HostBuffer aligned(std::min(round_up(std::ssize(out), direct_alignment), mib) + direct_alignment);
  std::int64_t done = 0;
  while (done < std::ssize(out)) {
    const std::int64_t lead = (offset + done) % direct_alignment;
    const std::optional<std::int64_t> got =
        read_direct(offset + done - lead, std::span(aligned.data(), aligned.size()));
    const std::int64_t bytes = std::min(got.value_or(0) - lead, std::ssize(out) - done);
    if (bytes <= 0) break;
    std::copy_n(aligned.data() + lead, bytes, out.data() + done);
    done += bytes;
  }
  return done;
}

std::string File::read_text(std::int64_t offset, std::int64_t bytes) const {
  std::string text(static_cast<std::size_t>(bytes), '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

bool File::is_cached(std::int64_t offset) const noexcept {
  const std::optional<bool> is_resident = residence_of(descriptor_, offset);
  if (!is_resident) return true;
  // Linux calls every page resident, even one far past the end, if the caller neither owns the file nor may write it.
  constexpr std::int64_t past_any_end = std::int64_t{1} << 56;
  return *is_resident && !residence_of(descriptor_, past_any_end).value_or(false);
}

template <class Transfer>
std::optional<std::int64_t> File::transfer_direct(std::string_view verb, Transfer transfer) const {
  const int direct = direct_descriptor();
  if (direct < 0) return std::nullopt;
  const ssize_t done = retry_interrupted([&] { return transfer(direct); });
  if (done >= 0) return done;
  if (is_unsupported(errno) || errno == EFAULT) return std::nullopt;
  throw verb == "read" ? failure_of_open_file(errno, verb, path_) : system_error(errno, verb, path_);
}

std::optional<std::int64_t> File::read_direct(std::int64_t offset, std::span<std::byte> out) const {
  return transfer_direct("read", [&](int direct) { return ::pread(direct, out.data(), out.size(), offset); });
}

void File::write(std::int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t done = retry_interrupted([&] { return ::pwrite(descriptor_, bytes.data(), bytes.size(), offset); });
    if (done <= 0) throw system_error(done < 0 ? errno : EIO, "write", path_);
    offset += done;
    bytes = bytes.subspan(static_cast<std::size_t>(done));
  }
}

std::optional<std::int64_t> File::write_direct(std::int64_t offset, std::span<const std::byte> bytes) const {
  return transfer_direct("write", [&](int direct) { return ::pwrite(direct, bytes.data(), bytes.size(), offset); });
}

bool File::allocate(std::int64_t bytes) const {
  if (retry_interrupted([&] { return ::fallocate(descriptor_, 0, 0, bytes); }) == 0) return true;
  if (const int reason = errno; !is_unsupported(reason))
    throw system_error(reason, "reserve " + format_bytes(bytes), path_);
  return false;
}

void File::resize(std::int64_t bytes) const {
  if (retry_interrupted([&] { return ::ftruncate(descriptor_, bytes); }) == 0) return;
  const int reason = errno;
  throw system_error(reason, "grow to " + format_bytes(bytes), path_);
}

HostBuffer File::map(std::int64_t bytes) const {
  if (bytes == 0) return {};
  const int protection = direct_->access_mode == O_RDWR ? PROT_READ | PROT_WRITE : PROT_READ;
  const int at_once = direct_->access_mode == O_RDWR ? MAP_POPULATE : 0;
  void* pages = ::mmap(nullptr, bytes, protection, MAP_SHARED | at_once, descriptor_, 0);
  if (pages == MAP_FAILED) throw system_error(errno, "map", path_);
  (void)::madvise(pages, bytes, MADV_DONTFORK);
  return {{static_cast<std::byte*>(pages), [bytes](std::byte* data) { ::munmap(data, bytes); }}, bytes};
}

void File::start_writeback(std::int64_t offset, std::int64_t bytes) const {
  write_back(descriptor_, path_, offset, bytes, SYNC_FILE_RANGE_WRITE);
}

void File::finish_writeback(std::int64_t offset, std::int64_t bytes) const {
  write_back(descriptor_, path_, offset, bytes,
             SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
  (void)::posix_fadvise(descriptor_, offset, bytes, POSIX_FADV_DONTNEED);
}

void File::sync_and_close() {
  close_direct();
  if (retry_interrupted([&] { return ::fsync(descriptor_); }) != 0) throw system_error(errno, "sync", path_);
  // When HDF5 reads a header, the kernel reads ahead into what other hosts have yet to write. GlusterFS and CephFS
  // would serve those zeros to every later reader on this host.
  drop_cached_pages();
  close();
}

void File::drop_cached_pages() const noexcept {
  (void)::posix_fadvise(descriptor_, 0, 0, POSIX_FADV_DONTNEED);
}

void File::close() {
  close_direct();
  close_descriptor(std::exchange(descriptor_, -1), path_);
}

void File::close_direct() {
  const int direct = std::exchange(direct_->descriptor, -1).value_or(-1);
  if (direct >= 0) close_descriptor(direct, path_);
}

void write_new_file(const std::filesystem::path& path, std::string_view text) {
  File file = File::create(path);
  file.write(0, std::as_bytes(std::span(text)));
  file.sync_and_close();
}

}  // namespace meshckpt::internal
