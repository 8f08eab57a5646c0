#include "bench/io/raw_io.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <algorithm>

#include "base/numbers.hpp"
#include "bench/io/descriptor.hpp"
#include "bench/io/scratch.hpp"
#include "bench/meters/world.hpp"

namespace meshckpt::bench {
namespace {

constexpr std::int64_t raw_transfer = 8 * internal::mib;

bool is_in_memory(const Descriptor& file) {
  struct statfs system {};
  return ::fstatfs(file.get(), &system) == 0 && system.f_type == TMPFS_MAGIC;
}

}  // namespace

RawIo::RawIo(const std::string& way, const std::filesystem::path& directory, std::int64_t total_bytes)
    : is_shared_(way.starts_with("shared")), gives_hints_(!way.ends_with("-plain")) {
  const std::int64_t share = internal::round_up(internal::ceil_div(total_bytes, world_size()), internal::mib);
  const std::int64_t begin = std::min(share * world_rank(), total_bytes);
  path_ = directory / (is_shared_ ? "shared" : std::to_string(world_rank()));
  offset_ = is_shared_ ? begin : 0;
  bytes_ = std::min(share, total_bytes - begin);
}

void RawIo::create_shared_file() const {
  if (!is_shared_) return;
  if (world_rank() == 0) const Descriptor created(path_, O_WRONLY | O_CREAT);
  wait_until_nodes_agree(path_.parent_path());
}

void RawIo::write(std::span<const std::byte> memory) const {
  const Descriptor file(path_, is_shared_ ? O_WRONLY : O_WRONLY | O_CREAT);
  const bool gives_hints = gives_hints_ && !is_in_memory(file);
  if (gives_hints) (void)::fallocate(file.get(), 0, offset_, bytes_);
  for (std::int64_t done = 0; done < bytes_;) {
    const ssize_t written = ::pwrite(file.get(), &memory[done], std::min(raw_transfer, bytes_ - done), offset_ + done);
    file.check(written > 0, "write");
    if (gives_hints) (void)::sync_file_range(file.get(), offset_ + done, written, SYNC_FILE_RANGE_WRITE);
    done += written;
  }
  file.check(::fsync(file.get()) == 0, "sync");
}

void RawIo::read(std::span<std::byte> memory) const {
  const Descriptor file(path_, O_RDONLY);
  // No hints: POSIX_FADV_WILLNEED is slower than the kernel's own read-ahead.
  for (std::int64_t done = 0; done < bytes_;) {
    const ssize_t got = ::pread(file.get(), &memory[done], std::min(raw_transfer, bytes_ - done), offset_ + done);
    file.check(got > 0, "read");
    done += got;
  }
}

bool RawIo::read_direct(std::span<std::byte> memory) const {
  constexpr std::int64_t page = 4 * internal::kib;
  const Descriptor file(path_, O_RDONLY);
  if (is_in_memory(file) || ::fcntl(file.get(), F_SETFL, O_DIRECT) != 0) return false;
  memory = memory.subspan(-reinterpret_cast<std::uintptr_t>(memory.data()) % page);
  for (std::int64_t done = 0; done < bytes_;) {
    const std::int64_t wanted = std::min(raw_transfer, internal::round_up(bytes_ - done, page));
    const ssize_t got = ::pread(file.get(), &memory[done], wanted, offset_ + done);
    if (got < 0 && errno == EINVAL) return false;
    file.check(got > 0, "read");
    done += got;
  }
  return true;
}

}  // namespace meshckpt::bench
