#include "device/host_buffer.hpp"

#include <sys/mman.h>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "device/gpu.hpp"

namespace meshckpt::internal {

HostBuffer::HostBuffer(std::int64_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) fail(ErrorCode::out_of_memory, "cannot allocate {} of host memory", format_bytes(bytes));
  memory_.reset(static_cast<std::byte*>(pages), [bytes](std::byte* data) { ::munmap(data, bytes); });
  (void)::madvise(pages, bytes, MADV_HUGEPAGE);
  // Or every page would be copied on its next write after the job forks a data loader.
  (void)::madvise(pages, bytes, MADV_DONTFORK);
}

void HostBuffer::pin(const Gpu& gpu) {
  memory_ = gpu.pin(memory_, size_);
  is_pinned_ = true;
}

void HostBuffer::touch() const noexcept {
  for (std::int64_t at = 0; at < size() && !is_pinned_; at += 4 * kib) data()[at] = {};
}

}  // namespace meshckpt::internal
