#pragma once

#include <cstddef>
#include <cstdint>

namespace meshckpt::internal {

/// Page-aligned host memory, in huge pages where the system allows. A page costs nothing until it is touched.
class HostBuffer {
 public:
  HostBuffer() = default;
  /// Throws `out_of_memory`.
  explicit HostBuffer(std::int64_t bytes);
  HostBuffer(HostBuffer&& other) noexcept;
  HostBuffer& operator=(HostBuffer&& other) noexcept;
  ~HostBuffer();

  [[nodiscard]] std::byte* data() const noexcept { return data_; }
  [[nodiscard]] std::int64_t size() const noexcept { return size_; }

 private:
  std::byte* data_ = nullptr;
  std::int64_t size_ = 0;
};

}  // namespace meshckpt::internal
