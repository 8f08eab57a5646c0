#include "geometry/view.hpp"

#include <utility>

#include "geometry/shape.hpp"

namespace meshckpt::internal {

View View::dense(std::byte* data, DType dtype, Dims shape, Memory memory) {
  Dims strides = dense_strides(shape, static_cast<std::int64_t>(size_of(dtype)));
  return {data, dtype, std::move(shape), std::move(strides), memory};
}

std::int64_t View::bytes() const {
  return element_count(shape) * static_cast<std::int64_t>(size_of(dtype));
}

bool View::is_dense() const {
  if (element_count(shape) == 0) return true;
  auto expected = static_cast<std::int64_t>(size_of(dtype));
  for (std::size_t d = shape.size(); d-- > 0;) {
    if (shape[d] != 1 && strides[d] != expected) return false;
    expected *= shape[d];
  }
  return true;
}

View View::part(const Region& whole, const Region& part) const {
  std::int64_t offset = 0;
  for (std::size_t d = 0; d < shape.size(); ++d)
    offset += (part.start[d] - whole.start[d]) / whole.step[d] * strides[d];
  return {data + offset, dtype, part.count, strides, memory};
}

}  // namespace meshckpt::internal
