#include "geometry/coverage.hpp"

#include <algorithm>
#include <vector>

namespace meshckpt::internal {
namespace {

using BoxPair = std::pair<const Box*, const Box*>;
using BoxGroup = std::span<const Box*>;

std::int64_t upper_bound_of(const Box& box, std::size_t d) {
  return box.start[d] + box.shape[d];
}

std::int64_t shared_extent(const Box& a, const Box& b, std::size_t d) {
  return std::max<std::int64_t>(std::min(upper_bound_of(a, d), upper_bound_of(b, d)) - std::max(a.start[d], b.start[d]),
                                0);
}

std::int64_t shared_elements(const Box& a, const Box& b) {
  std::int64_t count = 1;
  for (std::size_t d = 0; d < a.shape.size() && count > 0; ++d) count *= shared_extent(a, b, d);
  return count;
}

void sort_along(BoxGroup boxes, std::size_t d) {
  std::sort(boxes.begin(), boxes.end(), [d](const Box* a, const Box* b) { return a->start[d] < b->start[d]; });
}

/// Cuts `boxes` at every plane across dimension `d` that passes through none of them.
std::vector<BoxGroup> cut_along(BoxGroup boxes, std::size_t d) {
  sort_along(boxes, d);
  std::vector<BoxGroup> groups;
  std::size_t first = 0;
  std::int64_t reach = upper_bound_of(*boxes[0], d);
  for (std::size_t i = 1; i < boxes.size(); ++i) {
    if (boxes[i]->start[d] >= reach) {
      groups.push_back(boxes.subspan(first, i - first));
      first = i;
    }
    reach = std::max(reach, upper_bound_of(*boxes[i], d));
  }
  groups.push_back(boxes.subspan(first));
  return groups;
}

/// The boxes on either side of the first cut that any dimension offers; just one group if none does.
std::vector<BoxGroup> cut_anywhere(BoxGroup boxes) {
  for (std::size_t d = 0; d < boxes[0]->shape.size(); ++d) {
    std::vector<BoxGroup> groups = cut_along(boxes, d);
    if (groups.size() > 1) return groups;
  }
  return {boxes};
}

/// Compares each box with those that start beside it along the first dimension.
std::optional<BoxPair> sweep_for_overlap(BoxGroup boxes) {
  if (boxes[0]->shape.empty()) return BoxPair(boxes[0], boxes[1]);
  sort_along(boxes, 0);
  for (std::size_t i = 0; i < boxes.size(); ++i) {
    for (std::size_t j = i + 1; j < boxes.size() && boxes[j]->start[0] < upper_bound_of(*boxes[i], 0); ++j) {
      if (shared_elements(*boxes[i], *boxes[j]) > 0) return BoxPair(boxes[i], boxes[j]);
    }
  }
  return std::nullopt;
}

/// Shards of any mesh fall apart after a few cuts. Only boxes that interlock are compared pair by pair.
std::optional<BoxPair> search_for_overlap(BoxGroup boxes, int cuts_left) {
  if (boxes.size() < 2) return std::nullopt;
  const std::vector<BoxGroup> groups = cut_anywhere(boxes);
  if (groups.size() == 1 || cuts_left == 0) return sweep_for_overlap(boxes);
  for (const BoxGroup group : groups) {
    if (const auto pair = search_for_overlap(group, cuts_left - 1)) return pair;
  }
  return std::nullopt;
}

std::int64_t covered_elements(const Box& area, std::span<const Box> boxes) {
  std::int64_t count = 0;
  for (const Box& box : boxes) count += shared_elements(area, box);
  return count;
}

/// Halves an area that is partly uncovered until what is left is wholly so.
Box narrow_to_hole(Box area, std::span<const Box> boxes) {
  while (covered_elements(area, boxes) > 0) {
    const auto d =
        std::find_if(area.shape.begin(), area.shape.end(), [](auto n) { return n > 1; }) - area.shape.begin();
    const std::int64_t extent = area.shape[d];
    area.shape[d] = extent / 2;
    if (covered_elements(area, boxes) < area.size()) continue;
    area.start[d] += extent / 2;
    area.shape[d] = extent - extent / 2;
  }
  return area;
}

/// Widens a hole until it touches a box or the edge, so that a message names all of a missing shard.
void widen_hole(Box& hole, std::size_t d, std::int64_t extent, std::span<const Box> boxes) {
  Box lane = hole;
  lane.start[d] = 0;
  lane.shape[d] = extent;
  std::int64_t begin = 0;
  std::int64_t end = extent;
  for (const Box& box : boxes) {
    if (shared_elements(lane, box) == 0) continue;
    if (box.start[d] > hole.start[d]) {
      end = std::min(end, box.start[d]);
    } else {
      begin = std::max(begin, upper_bound_of(box, d));
    }
  }
  hole.start[d] = begin;
  hole.shape[d] = end - begin;
}

}  // namespace

std::optional<std::pair<std::size_t, std::size_t>> find_overlap(std::span<const Box> boxes) {
  constexpr int most_cuts = 64;
  std::vector<const Box*> filled;
  for (const Box& box : boxes) {
    if (!box.empty()) filled.push_back(&box);
  }
  const std::optional<BoxPair> pair = search_for_overlap(filled, most_cuts);
  if (!pair) return std::nullopt;
  const auto [low, high] = std::minmax(pair->first, pair->second);
  return std::pair<std::size_t, std::size_t>(low - boxes.data(), high - boxes.data());
}

std::optional<Box> find_hole(const Shape& shape, std::span<const Box> boxes) {
  const Box whole = Box::whole(shape);
  if (covered_elements(whole, boxes) >= whole.size()) return std::nullopt;
  Box hole = narrow_to_hole(whole, boxes);
  for (std::size_t d = shape.size(); d-- > 0;) widen_hole(hole, d, shape[d], boxes);
  return hole;
}

}  // namespace meshckpt::internal
