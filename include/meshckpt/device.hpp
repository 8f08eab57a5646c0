#pragma once

#include <cstddef>

namespace meshckpt {

/// Where bytes live.
enum class Memory { host, device };

/// Elements in CUDA device memory.
template <class T>
struct DeviceSpan {
  T* data = nullptr;
  std::size_t size = 0;
};

/// Marks `size` elements at `data` as device memory.
template <class T>
[[nodiscard]] DeviceSpan<T> on_device(T* data, std::size_t size) {
  return {data, size};
}

/// How a rank uses its GPU. Nothing here takes effect until a state holds a device tensor.
struct DeviceOptions {
  /// The CUDA device of this rank, or -1 to let meshckpt choose.
  int device = -1;
};

}  // namespace meshckpt
