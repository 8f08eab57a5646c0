#include "geometry/shape.hpp"

#include <algorithm>

#include "base/errors.hpp"

namespace meshckpt::internal {

std::int64_t element_count(DimsView shape) noexcept {
  std::int64_t count = 1;
  for (const std::int64_t extent : shape) count *= extent;
  return count;
}

void check_shape(const Shape& shape, std::int64_t element_bytes) {
  if (shape.size() > max_dimensions) {
    fail(ErrorCode::invalid_argument, "a shape has {} dimensions, and the most is {}", shape.size(), max_dimensions);
  }
  std::int64_t bytes = element_bytes;
  for (const std::int64_t extent : shape) {
    if (extent < 0) fail(ErrorCode::invalid_argument, "shape {} has a negative extent", format_shape(shape));
    if (__builtin_mul_overflow(bytes, std::max<std::int64_t>(extent, 1), &bytes) || bytes > max_tensor_bytes) {
      fail(ErrorCode::invalid_argument, "shape {} is too large: a tensor holds at most 2^56 bytes",
           format_shape(shape));
    }
  }
}

void check_box(const Box& box, const Shape& shape) {
  if (box.start.size() != shape.size() || box.shape.size() != shape.size()) {
    fail(ErrorCode::invalid_argument, "box {} does not have the {} dimensions of shape {}", to_string(box),
         shape.size(), format_shape(shape));
  }
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (box.start[d] < 0 || box.shape[d] < 0 || box.start[d] > shape[d] || box.shape[d] > shape[d] - box.start[d]) {
      fail(ErrorCode::invalid_argument, "box {} does not lie within shape {}", to_string(box), format_shape(shape));
    }
  }
}

Dims dense_strides(DimsView shape, std::int64_t unit) {
  Dims strides(shape.size());
  for (std::size_t d = shape.size(); d-- > 0;) {
    strides[d] = unit;
    unit *= std::max<std::int64_t>(shape[d], 1);
  }
  return strides;
}

std::vector<Box> boxes_of_flat_range(const Shape& shape, std::int64_t begin, std::int64_t end) {
  if (begin < 0 || begin > end || end > element_count(shape)) {
    fail(ErrorCode::invalid_argument, "the range [{}, {}) does not lie within the {} elements of shape {}", begin, end,
         element_count(shape), format_shape(shape));
  }
  if (shape.empty()) return std::vector<Box>(end - begin);

  const Dims strides = dense_strides(shape);
  std::vector<Box> boxes;
  while (begin < end) {
    // The box runs along the outermost dimension of which a whole slab starts here and fits.
    Box& box = boxes.emplace_back(Box::whole(shape));
    for (std::size_t d = 0;; ++d) {
      box.start[d] = begin / strides[d] % shape[d];
      box.shape[d] = 1;
      if (begin % strides[d] != 0 || end - begin < strides[d]) continue;
      box.shape[d] = std::min((end - begin) / strides[d], shape[d] - box.start[d]);
      begin += box.shape[d] * strides[d];
      break;
    }
  }
  return boxes;
}

std::string format_shape(const Dims& shape) {
  std::string text = "[";
  for (std::size_t d = 0; d < shape.size(); ++d) text += (d > 0 ? "," : "") + std::to_string(shape[d]);
  return text + "]";
}

}  // namespace meshckpt::internal
