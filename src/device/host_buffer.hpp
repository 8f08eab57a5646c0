#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace meshckpt::internal {

class Gpu;

/// Page-aligned host memory.
class HostBuffer {
 public:
  HostBuffer() = default;
  /// In huge pages where the system allows. A page costs nothing until it is touched. Throws `out_of_memory`.
  explicit HostBuffer(std::int64_t bytes);
  /// Memory that has another owner.
  HostBuffer(std::shared_ptr<std::byte> lent, std::int64_t bytes) : memory_(std::move(lent)), size_(bytes) {}
  HostBuffer(HostBuffer&&) = default;
  HostBuffer& operator=(HostBuffer&&) = default;
  ~HostBuffer() = default;

  [[nodiscard]] std::byte* data() const noexcept { return memory_.get(); }
  [[nodiscard]] std::int64_t size() const noexcept { return memory_ ? size_ : 0; }
  [[nodiscard]] bool is_pinned() const noexcept { return is_pinned_; }

  /// For all GPUs, until the buffer ends. If it throws, the buffer stays as it was.
  void pin(const Gpu& gpu);
  /// Has the system provide all pages now, and spoils the contents.
  void touch() const noexcept;

 private:
  std::shared_ptr<std::byte> memory_;
  std::int64_t size_ = 0;
  bool is_pinned_ = false;
};

}  // namespace meshckpt::internal
