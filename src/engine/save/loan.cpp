#include "engine/save/loan.hpp"

#include "geometry/shape.hpp"

namespace meshckpt::internal {

TensorEntry& Loan::add(const TensorInfo& tensor) {
  if (!tensor.dtype) fail_on(tensor.name, ErrorCode::unsupported, "this release has no dtype {}", tensor.dtype_name);
  const auto [entry, is_new] = state.tensors.try_emplace(tensor.name);
  if (is_new) {
    entry->second.dtype = tensor.original_dtype.value_or(*tensor.dtype);
    entry->second.stored_dtype = *tensor.dtype;
    entry->second.shape = tensor.shape;
    entry->second.annotations = tensor.annotations;
  }
  return entry->second;
}

void Loan::add(const TensorInfo& tensor, std::int64_t begin, std::span<std::byte> bytes) {
  TensorEntry& entry = add(tensor);
  const std::int64_t width = tensor.element_bytes;
  std::byte* at = bytes.data();
  for (const Box& box : boxes_of_flat_range(tensor.shape, begin / width, (begin + std::ssize(bytes)) / width)) {
    entry.pieces.push_back({Region::of(box), View::dense(at, entry.stored_dtype, box.shape)});
    at += box.size() * width;
  }
}

}  // namespace meshckpt::internal
