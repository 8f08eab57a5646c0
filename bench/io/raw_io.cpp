#include "bench/io/raw_io.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>
#include <future>
#include <vector>

#include "base/numbers.hpp"
#include "bench/io/scratch.hpp"
#include "bench/meters/world.hpp"
#include "exchange/chunk_ends.hpp"

namespace meshckpt::bench {
namespace {

constexpr std::int64_t raw_transfer = 8 * internal::mib;
constexpr std::int64_t cache_window = 64 * internal::mib;
constexpr std::int64_t direct_alignment = 4 * internal::kib;

std::int64_t share_of(std::int64_t total_bytes) {
  return internal::round_up(internal::ceil_div(total_bytes, world_size()), internal::mib);
}

bool is_in_memory(const Descriptor& file) {
  struct statfs system {};
  return ::fstatfs(file.get(), &system) == 0 && system.f_type == TMPFS_MAGIC;
}

/// Newer kernels accept the flag on tmpfs, where it changes nothing.
bool turn_on_direct_io(const Descriptor& file) {
  return !is_in_memory(file) && ::fcntl(file.get(), F_SETFL, O_DIRECT) == 0;
}

/// Some file systems accept O_DIRECT and then refuse the transfer. EFAULT is for memory that a GPU driver has mapped.
bool is_refusal(ssize_t result) {
  return result < 0 && (errno == EINVAL || errno == EOPNOTSUPP || errno == EFAULT);
}

template <class Byte>
std::span<Byte> from_first_page(std::span<Byte> memory) {
  return memory.subspan(-reinterpret_cast<std::uintptr_t>(memory.data()) % direct_alignment);
}

/// Waits until the range is on disk, since the kernel drops only clean pages.
void drop_when_written(const Descriptor& file, std::int64_t offset, std::int64_t bytes) {
  constexpr unsigned wait = SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER;
  // The call is only a hint, but a failed write that it reports is not reported again by fsync.
  const bool failed = ::sync_file_range(file.get(), offset, bytes, wait) != 0;
  file.check(!failed || (errno != EIO && errno != ENOSPC && errno != EDQUOT), "write");
  (void)::posix_fadvise(file.get(), offset, bytes, POSIX_FADV_DONTNEED);
}

}  // namespace

RawIo::RawIo(const std::string& way, const std::filesystem::path& directory, std::int64_t total_bytes, int rank)
    : is_shared_(way.starts_with("shared")), style_(style_of(way)) {
  const std::int64_t share = share_of(total_bytes);
  const std::int64_t begin = std::min(share * rank, total_bytes);
  path_ = directory / (is_shared_ ? "shared" : std::to_string(rank));
  offset_ = is_shared_ ? begin : 0;
  bytes_ = std::min(share, total_bytes - begin);
}

RawIo::Style RawIo::style_of(const std::string& way) {
  if (way.ends_with("-plain")) return Style::plain;
  if (way.ends_with("-streamed")) return Style::streamed;
  if (way.ends_with("-threaded")) return Style::threaded;
  return way.ends_with("-direct") ? Style::direct : Style::hinted;
}

bool RawIo::outgrows_window(std::int64_t total_bytes) {
  return share_of(total_bytes) > cache_window;
}

void RawIo::create_shared_file() const {
  if (!is_shared_) return;
  if (world_rank() == 0) const Descriptor created(path_, O_WRONLY | O_CREAT);
  wait_until_nodes_agree(path_.parent_path());
}

bool RawIo::write(std::span<const std::byte> memory) const {
  const Descriptor file(path_, is_shared_ ? O_WRONLY : O_WRONLY | O_CREAT);
  if (style_ != Style::direct) {
    write_cached(file, memory);
  } else if (!write_direct(file, from_first_page(memory))) {
    return false;
  }
  file.check(::fsync(file.get()) == 0, "sync");
  return true;
}

void RawIo::write_cached(const Descriptor& file, std::span<const std::byte> memory) const {
  const Style style = is_in_memory(file) ? Style::plain : style_;
  if (style != Style::plain) (void)::fallocate(file.get(), 0, offset_, bytes_);
  const bool drops = style == Style::streamed || style == Style::threaded;
  (void)move_share([&](std::int64_t done, std::int64_t end) {
    for (std::int64_t dropped = done; done < end;) {
      const ssize_t written = ::pwrite(file.get(), &memory[done], std::min(raw_transfer, end - done), offset_ + done);
      file.check(written > 0, "write");
      if (style != Style::plain) (void)::sync_file_range(file.get(), offset_ + done, written, SYNC_FILE_RANGE_WRITE);
      done += written;
      for (; drops && done - dropped > cache_window / threads(); dropped += raw_transfer) {
        drop_when_written(file, offset_ + dropped, raw_transfer);
      }
    }
    return true;
  });
}

// The last share is padded to a whole page.
bool RawIo::write_direct(const Descriptor& file, std::span<const std::byte> memory) const {
  if (!turn_on_direct_io(file)) return false;
  (void)::fallocate(file.get(), 0, offset_, internal::round_up(bytes_, direct_alignment));
  return move_share([&](std::int64_t done, std::int64_t end) {
    while (done < end) {
      const std::int64_t wanted = std::min(raw_transfer, internal::round_up(end - done, direct_alignment));
      const ssize_t written = ::pwrite(file.get(), &memory[done], wanted, offset_ + done);
      if (is_refusal(written)) return false;
      file.check(written > 0, "write");
      done += written;
    }
    return true;
  });
}

void RawIo::read(std::span<std::byte> memory) const {
  (void)move_share([&](std::int64_t done, std::int64_t end) {
    // One for each thread, since the kernel tracks read-ahead by open file. POSIX_FADV_WILLNEED is slower than that.
    const Descriptor file(path_, O_RDONLY);
    while (done < end) {
      const ssize_t got = ::pread(file.get(), &memory[done], std::min(raw_transfer, end - done), offset_ + done);
      file.check(got > 0, "read");
      done += got;
    }
    return true;
  });
}

bool RawIo::read_direct(std::span<std::byte> memory) const {
  const Descriptor file(path_, O_RDONLY);
  if (!turn_on_direct_io(file)) return false;
  memory = from_first_page(memory);
  return move_share([&](std::int64_t done, std::int64_t end) {
    while (done < end) {
      const std::int64_t wanted = std::min(raw_transfer, internal::round_up(end - done, direct_alignment));
      const ssize_t got = ::pread(file.get(), &memory[done], wanted, offset_ + done);
      if (is_refusal(got)) return false;
      file.check(got > 0, "read");
      done += got;
    }
    return true;
  });
}

// As many as the library has.
std::int64_t RawIo::threads() const {
  return style_ == Style::direct || style_ == Style::threaded ? internal::storage_streams : 1;
}

bool RawIo::move_share(const Mover& move) const {
  const std::int64_t piece = internal::round_up(internal::ceil_div(bytes_, threads()), internal::mib);
  std::vector<std::future<bool>> others;
  for (std::int64_t begin = piece; begin < bytes_; begin += piece) {
    others.push_back(std::async(std::launch::async, move, begin, std::min(begin + piece, bytes_)));
  }
  bool moved = move(0, std::min(piece, bytes_));
  for (std::future<bool>& other : others) moved = other.get() && moved;
  return moved;
}

}  // namespace meshckpt::bench
