#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <utility>

namespace meshckpt::internal {

/// Page-aligned host memory.
class HostBuffer {
 public:
  HostBuffer() = default;
  /// In huge pages where the system allows. A page costs nothing until it is touched. Throws `out_of_memory`.
  explicit HostBuffer(std::int64_t bytes);
  HostBuffer(std::shared_ptr<std::byte> pinned, std::int64_t bytes)
      : memory_(std::move(pinned)), size_(bytes), is_pinned_(true) {}
  HostBuffer(HostBuffer&&) = default;
  HostBuffer& operator=(HostBuffer&&) = default;
  ~HostBuffer() = default;

  [[nodiscard]] std::byte* data() const noexcept { return memory_.get(); }
  [[nodiscard]] std::int64_t size() const noexcept { return memory_ ? size_ : 0; }
  [[nodiscard]] bool is_pinned() const noexcept { return is_pinned_; }

 private:
  std::shared_ptr<std::byte> memory_;
  std::int64_t size_ = 0;
  bool is_pinned_ = false;
};

}  // namespace meshckpt::internal
