#include "device/host_buffer.hpp"

#include <sys/mman.h>

#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"

namespace meshckpt::internal {

HostBuffer::HostBuffer(std::int64_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) fail(ErrorCode::out_of_memory, "cannot allocate {} of host memory", format_bytes(bytes));
  data_ = static_cast<std::byte*>(pages);
  (void)::madvise(pages, bytes, MADV_HUGEPAGE);
  // Or every page would be copied on its next write after the job forks a data loader.
  (void)::madvise(pages, bytes, MADV_DONTFORK);
}

HostBuffer::HostBuffer(HostBuffer&& other) noexcept
    : data_(std::exchange(other.data_, nullptr)), size_(std::exchange(other.size_, 0)) {}

HostBuffer& HostBuffer::operator=(HostBuffer&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

HostBuffer::~HostBuffer() {
  if (data_ != nullptr) ::munmap(data_, size_);
}

}  // namespace meshckpt::internal
