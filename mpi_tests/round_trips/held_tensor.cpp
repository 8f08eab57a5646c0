#include "round_trips/held_tensor.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

#include "harness/tensors.hpp"

namespace meshckpt::test {
namespace {

constexpr std::int64_t margin_elements = 3;

struct ElementPlaces {
  Shape strides;
  std::int64_t first = 0;
  std::int64_t span = 1;
};

ElementPlaces place_elements(const Shape& shape, Arrangement::Strides style) {
  using Strides = Arrangement::Strides;
  ElementPlaces places{Shape(shape.size()), 0, style == Strides::spaced ? 2 : 1};
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::size_t d = style == Strides::transposed ? i : shape.size() - 1 - i;
    const std::int64_t extent = std::max<std::int64_t>(shape[d], 1);
    const bool backwards = style == Strides::reversed && d % 2 == 0;
    places.strides[d] = backwards ? -places.span : places.span;
    places.first += backwards ? places.span * (extent - 1) : 0;
    places.span *= extent + (style == Strides::padded ? 1 : 0);
  }
  return places;
}

/// Calls `visit(position in the box, offset in the tensor, offset by strides)` for each element, in elements.
template <class Visit>
void for_each_element(const Shape& shape, const Box& box, const Shape& strides, Visit visit) {
  const std::int64_t row = shape.empty() ? 1 : box.shape.back();
  const std::int64_t step = shape.empty() ? 0 : strides.back();
  for (std::int64_t position = 0, count = box.size(); position < count; position += row) {
    std::int64_t global = 0;
    std::int64_t strided = 0;
    std::int64_t global_stride = 1;
    std::int64_t rest = position;
    for (std::size_t d = shape.size(); d-- > 0; rest /= box.shape[d], global_stride *= shape[d]) {
      global += (box.start[d] + rest % box.shape[d]) * global_stride;
      strided += rest % box.shape[d] * strides[d];
    }
    for (std::int64_t i = 0; i < row; ++i) visit(position + i, global + i, strided + i * step);
  }
}

}  // namespace

HeldTensor::HeldTensor(DType dtype, Shape shape, Share share, const Bytes& reference, const TestMemory& memory)
    : dtype_(dtype),
      shape_(std::move(shape)),
      share_(std::move(share)),
      memory_(share_.arrangement.on_host ? TestMemory::host() : memory) {
  for (const Box& box : share_.boxes) {
    Allocation& allocation = allocations_.emplace_back(arrange(box, reference));
    const std::string poison(allocation.expected.size(), static_cast<char>(poison_byte));
    allocation.data = memory_.allocate(poison.size());
    memory_.copy(allocation.data.get(), poison.data(), poison.size());
  }
}

HeldTensor::Allocation HeldTensor::arrange(const Box& box, const Bytes& reference) const {
  const auto width = static_cast<std::int64_t>(size_of(dtype_));
  const bool is_range = share_.form == Share::Form::flat_range;
  const ElementPlaces places = place_elements(box.shape, share_.arrangement.strides);
  Allocation allocation{Bytes((places.span + 2 * margin_elements) * width, poison_byte),
                        (margin_elements + places.first) * width, places.strides, nullptr};
  std::byte* origin = allocation.expected.data() + allocation.origin;
  const std::byte* whole = reference.data();
  for_each_element(shape_, box, places.strides, [&](std::int64_t position, std::int64_t global, std::int64_t strided) {
    if (is_range && (position < share_.begin || position >= share_.end)) return;
    std::memcpy(origin + (strided - share_.begin) * width, whole + global * width, width);
  });
  if (share_.arrangement.strides == Arrangement::Strides::dense) allocation.strides.clear();
  return allocation;
}

void HeldTensor::fill() {
  for (const Allocation& allocation : allocations_) {
    memory_.copy(allocation.data.get(), allocation.expected.data(), allocation.expected.size());
  }
}

Buffer HeldTensor::buffer_of(const Allocation& allocation) const {
  return {static_cast<std::byte*>(allocation.data.get()) + allocation.origin, std::nullopt, memory_.kind};
}

Tensor HeldTensor::tensor() const {
  if (share_.form == Share::Form::sharded) {
    return Tensor::sharded(dtype_, buffer_of(allocations_[0]), shape_, share_.layout, allocations_[0].strides);
  }
  if (share_.form == Share::Form::flat_range) {
    return Tensor::flat_range(dtype_, buffer_of(allocations_[0]), shape_, share_.begin, share_.end, share_.boxes[0]);
  }
  std::vector<Piece> pieces;
  for (std::size_t i = 0; i < allocations_.size(); ++i) {
    pieces.push_back({share_.boxes[i], buffer_of(allocations_[i]), allocations_[i].strides});
  }
  return Tensor::pieces(dtype_, shape_, std::move(pieces));
}

::testing::AssertionResult HeldTensor::holds_reference() const {
  for (std::size_t i = 0; i < allocations_.size(); ++i) {
    Bytes actual(allocations_[i].expected.size());
    memory_.copy(actual.data(), allocations_[i].data.get(), actual.size());
    auto result = same_bits(actual, allocations_[i].expected);
    if (!result) return result << " in the memory of " << to_string(share_.boxes[i]);
  }
  return ::testing::AssertionSuccess();
}

}  // namespace meshckpt::test
