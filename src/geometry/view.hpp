#pragma once

#include <cstddef>
#include <cstdint>

#include "geometry/region.hpp"
#include "meshckpt/box.hpp"
#include "meshckpt/device.hpp"
#include "meshckpt/dtype.hpp"

namespace meshckpt::internal {

/// Strided elements in memory, which need not be aligned.
struct View {
  std::byte* data = nullptr;
  DType dtype = DType::uint8;
  Dims shape;
  /// In bytes; may be zero or negative.
  Dims strides;
  Memory memory = Memory::host;

  [[nodiscard]] static View dense(std::byte* data, DType dtype, Dims shape, Memory memory = Memory::host);

  /// The size of the elements alone, without gaps.
  [[nodiscard]] std::int64_t bytes() const;
  /// Whether the elements fill `bytes()` from `data` in row-major order. Strides of extents of 1 do not matter.
  [[nodiscard]] bool is_dense() const;
  /// Given that this view holds the elements of `whole`, the view of those of `part`, which `intersect` cut from it.
  [[nodiscard]] View part(const Region& whole, const Region& part) const;
};

/// When the target of a copy is next read. One that is read later need not pass through the CPU's caches.
enum class NextRead { soon, later };

/// Copies between host views of one shape that do not overlap, casting if the dtypes differ.
void copy_elements(const View& from, const View& to, NextRead next_read = NextRead::soon);

/// Sets every byte of every element of a host view to zero.
void zero_elements(const View& view);

}  // namespace meshckpt::internal
