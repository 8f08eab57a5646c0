#include "geometry/region.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "geometry/shape.hpp"

namespace meshckpt::internal {
namespace {

/// How many of the region's indices along one dimension are below `index`.
std::int64_t indices_below(const Region& region, std::size_t dimension, std::int64_t index) noexcept {
  const std::int64_t distance = index - region.start[dimension];
  if (distance <= 0) return 0;
  const std::int64_t step = region.step[dimension];
  return std::min(step == 1 ? distance : ceil_div(distance, step), region.count[dimension]);
}

}  // namespace

Region Region::of(const Box& box) {
  return {box.start, box.shape, Dims(box.shape.size(), 1)};
}

std::int64_t Region::size() const noexcept {
  return element_count(count);
}

std::optional<Region> intersect(const Region& region, const Box& box) {
  const auto first = [&](std::size_t d) { return indices_below(region, d, box.start[d]); };
  const auto end = [&](std::size_t d) { return indices_below(region, d, box.start[d] + box.shape[d]); };
  for (std::size_t d = 0; d < region.count.size(); ++d) {
    if (first(d) >= end(d)) return std::nullopt;
  }
  Region common = region;
  for (std::size_t d = 0; d < region.count.size(); ++d) {
    common.start[d] += first(d) * region.step[d];
    common.count[d] = end(d) - first(d);
  }
  return common;
}

std::int64_t first_flat_index(const Region& region, const Shape& shape) noexcept {
  std::int64_t index = 0;
  for (std::size_t d = 0; d < shape.size(); ++d) index = index * shape[d] + region.start[d];
  return index;
}

std::int64_t last_flat_index(const Region& region, const Shape& shape) noexcept {
  std::int64_t index = 0;
  for (std::size_t d = 0; d < shape.size(); ++d) {
    index = index * shape[d] + region.start[d] + (region.count[d] - 1) * region.step[d];
  }
  return index;
}

std::int64_t count_before(const Region& region, const Shape& shape, std::int64_t flat_index) noexcept {
  // The sizes of one slab of the tensor and of the region: what a single index of the dimensions so far selects.
  std::int64_t tensor_slab = element_count(shape);
  std::int64_t region_slab = region.size();
  if (region_slab == 0 || flat_index >= tensor_slab) return region_slab;

  std::int64_t before = 0;
  for (std::size_t d = 0; d < shape.size() && flat_index > 0; ++d) {
    tensor_slab /= shape[d];
    region_slab /= region.count[d];
    const std::int64_t index = flat_index / tensor_slab;
    const std::int64_t below = indices_below(region, d, index);
    before += below * region_slab;
    const bool index_in_region = indices_below(region, d, index + 1) > below;
    if (!index_in_region) break;
    flat_index -= index * tensor_slab;
  }
  return before;
}

}  // namespace meshckpt::internal
