#include "device/host_buffer.hpp"

#include <sys/mman.h>

#include "base/errors.hpp"
#include "base/numbers.hpp"
#include "base/text.hpp"
#include "device/gpu.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::int64_t huge_page_bytes = 2 * mib;

}  // namespace

HostBuffer::HostBuffer(std::int64_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  // Only aligned memory gets huge pages, which direct I/O moves in far fewer pieces.
  const std::int64_t slack = bytes < huge_page_bytes ? 0 : huge_page_bytes;
  const std::size_t mapped = static_cast<std::size_t>(bytes) + slack;
  void* const pages = ::mmap(nullptr, mapped, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) fail(ErrorCode::out_of_memory, "cannot allocate {} of host memory", format_bytes(bytes));
  const std::size_t lead = slack == 0 ? 0 : -reinterpret_cast<std::uintptr_t>(pages) % huge_page_bytes;
  memory_.reset(static_cast<std::byte*>(pages) + lead, [pages, mapped](std::byte*) { ::munmap(pages, mapped); });
  (void)::madvise(data(), bytes, MADV_HUGEPAGE);
  // Or every page would be copied on its next write after the job forks a data loader.
  (void)::madvise(pages, mapped, MADV_DONTFORK);
}

void HostBuffer::pin(const Gpu& gpu) {
  memory_ = gpu.pin(memory_, size_);
  is_pinned_ = true;
}

void HostBuffer::touch() const noexcept {
  for (std::int64_t at = 0; at < size() && !is_pinned_; at += 4 * kib) data()[at] = {};
}

}  // namespace meshckpt::internal
