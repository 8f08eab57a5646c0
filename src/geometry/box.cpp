#include "meshckpt/box.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "base/errors.hpp"
#include "geometry/shape.hpp"

namespace meshckpt {
namespace {

/// Stops at the limits of int64.
std::int64_t end_along(const Box& box, std::size_t dimension) {
  std::int64_t end = 0;
  if (!__builtin_add_overflow(box.start[dimension], box.shape[dimension], &end)) return end;
  return box.shape[dimension] > 0 ? std::numeric_limits<std::int64_t>::max() : std::numeric_limits<std::int64_t>::min();
}

}  // namespace

Box Box::whole(Shape shape) {
  Shape start(shape.size(), 0);
  return {std::move(start), std::move(shape)};
}

std::int64_t Box::size() const {
  if (empty()) return 0;
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) {
    if (__builtin_mul_overflow(count, extent, &count)) {
      internal::fail(ErrorCode::invalid_argument, "shape {} has too many elements", internal::format_shape(shape));
    }
  }
  return count;
}

bool Box::empty() const {
  return std::any_of(shape.begin(), shape.end(), [](std::int64_t extent) { return extent <= 0; });
}

std::optional<Box> intersect(const Box& a, const Box& b) {
  const std::size_t dimensions = a.shape.size();
  if (a.start.size() != dimensions || b.start.size() != dimensions || b.shape.size() != dimensions) {
    internal::fail(ErrorCode::invalid_argument, "boxes {} and {} differ in their number of dimensions", to_string(a),
                   to_string(b));
  }
  for (std::size_t d = 0; d < dimensions; ++d) {
    if (std::max(a.start[d], b.start[d]) >= std::min(end_along(a, d), end_along(b, d))) return std::nullopt;
  }
  Box common = a;
  for (std::size_t d = 0; d < dimensions; ++d) {
    common.start[d] = std::max(a.start[d], b.start[d]);
    common.shape[d] = std::min(end_along(a, d), end_along(b, d)) - common.start[d];
  }
  return common;
}

std::string to_string(const Box& box) {
  if (box.start.size() != box.shape.size()) {
    return fmt::format("(start {}, shape {})", internal::format_shape(box.start), internal::format_shape(box.shape));
  }
  std::string text = "[";
  for (std::size_t d = 0; d < box.shape.size(); ++d) {
    text += fmt::format("{}{}:{}", d > 0 ? ", " : "", box.start[d], end_along(box, d));
  }
  return text + "]";
}

}  // namespace meshckpt
