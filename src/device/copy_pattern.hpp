#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "device/gpu.hpp"
#include "geometry/view.hpp"

namespace meshckpt::internal {

/// A copy between two strided views as few CUDA copies of one, two or three dimensions, so that it needs no kernel.
class CopyPattern {
 public:
  using Visit = std::function<void(const Pitched& from, const Pitched& to, const Extent& extent)>;

  /// The views have one shape, which is not empty, and elements of one size.
  CopyPattern(const View& from, const View& to, bool allow_depth = true);

  /// The bytes that are contiguous on both sides.
  [[nodiscard]] std::int64_t width() const noexcept { return extent_.width; }
  [[nodiscard]] std::int64_t calls() const noexcept;
  void for_each(const Visit& visit) const;

 private:
  struct Dimension {
    std::int64_t count;
    std::int64_t from_stride;
    std::int64_t to_stride;
  };

  void merge_loops();
  void take_rows(bool allow_depth);

  Pitched from_;
  Pitched to_;
  Extent extent_;
  /// The dimensions that one copy does not cover.
  std::vector<Dimension> loops_;
};

/// A host view at `data` that has the elements of `view` in the same order in memory, without gaps, within
/// `view.bytes()`. A copy between the two has the widest rows that `view` allows, however it is transposed or reversed.
[[nodiscard]] View mirror_of(const View& view, std::byte* data);

/// Whether copies on the device can pack and unpack `view` as `dtype` at full speed: it needs no cast, and its rows are
/// contiguous. Other memory is better rearranged by the host.
[[nodiscard]] bool packs_on_device(const View& view, DType dtype);

}  // namespace meshckpt::internal
