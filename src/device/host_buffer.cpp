#include "device/host_buffer.hpp"

#include <sys/mman.h>

#include "base/errors.hpp"
#include "base/text.hpp"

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

}  // namespace meshckpt::internal
