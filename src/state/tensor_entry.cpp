#include <algorithm>
#include <cstdlib>
#include <utility>

#include "base/errors.hpp"
#include "base/text.hpp"
#include "geometry/shape.hpp"
#include "geometry/strides.hpp"
#include "state/tensor_spec.hpp"

namespace meshckpt::internal {
namespace {

std::int64_t element_width(DType dtype) {
  return static_cast<std::int64_t>(size_of(dtype));
}

std::byte* address_of(const Buffer& buffer) {
  // `TensorEntry::writable` keeps a restore from writing through it if it was const.
  return static_cast<std::byte*>(const_cast<void*>(buffer.data()));
}

/// `describe` names the elements, and is called only for a message.
template <class Describe>
void check_dense_buffer(const Buffer& buffer, std::int64_t elements, DType dtype, Describe describe) {
  const std::int64_t bytes = elements * element_width(dtype);
  if (buffer.bytes() && std::cmp_not_equal(*buffer.bytes(), bytes)) {
    fail(ErrorCode::invalid_argument, "the buffer has {} bytes, but {} is {} elements of {}, or {} bytes",
         *buffer.bytes(), describe(), elements, to_string(dtype), bytes);
  }
}

/// For a box that is not empty. Strides of extents of 1 may be any number, and come back as those of dense memory.
Dims checked_byte_strides(const Box& box, const Buffer& buffer, const Shape& strides, std::int64_t width) {
  Dims byte_strides = dense_strides(box.shape, width);
  std::int64_t reach = width;
  for (std::size_t d = 0; d < strides.size(); ++d) {
    if (box.shape[d] == 1) continue;
    const std::int64_t limit = (max_tensor_bytes - reach) / width / (box.shape[d] - 1);
    if (strides[d] > limit || strides[d] < -limit) {
      fail(ErrorCode::invalid_argument, "strides {} are too large for any memory", format_shape(strides));
    }
    if (strides[d] < 0 && buffer.bytes()) {
      fail(ErrorCode::invalid_argument,
           "strides {} reach before the buffer: pass a pointer to the first element instead", format_shape(strides));
    }
    byte_strides[d] = strides[d] * width;
    reach += std::abs(byte_strides[d]) * (box.shape[d] - 1);
  }
  if (buffer.bytes() && std::cmp_less(*buffer.bytes(), reach)) {
    fail(ErrorCode::invalid_argument, "the buffer has {} bytes, but {} with strides {} needs {}", *buffer.bytes(),
         to_string(box), format_shape(strides), reach);
  }
  return byte_strides;
}

void hold_piece(TensorEntry& entry, const Box& box, const Buffer& buffer, std::int64_t offset, Dims byte_strides) {
  if (buffer.data() == nullptr) fail(ErrorCode::invalid_argument, "the memory of {} is a null pointer", to_string(box));
  View view{address_of(buffer) + offset, entry.dtype, box.shape, std::move(byte_strides), buffer.memory()};
  entry.writable = entry.writable && buffer.writable() &&
                   has_distinct_addresses(view.shape, view.strides, element_width(view.dtype));
  entry.pieces.push_back({Region::of(box), std::move(view)});
}

void hold_box(TensorEntry& entry, const Box& box, const Buffer& buffer, const Shape& strides) {
  check_box(box, entry.shape);
  if (strides.empty()) {
    check_dense_buffer(buffer, box.size(), entry.dtype, [&] {
      return fmt::format("this rank's part {} of {}", to_string(box), format_shape(entry.shape));
    });
  } else if (strides.size() != box.shape.size()) {
    fail(ErrorCode::invalid_argument, "strides {} do not have the {} dimensions of shape {}", format_shape(strides),
         entry.shape.size(), format_shape(entry.shape));
  }
  if (box.empty()) return;
  Dims byte_strides = checked_byte_strides(box, buffer, strides, element_width(entry.dtype));
  hold_piece(entry, box, buffer, 0, std::move(byte_strides));
}

void hold_shard(TensorEntry& entry, const TensorSpec::Sharded& shard, const Mesh& mesh) {
  const Box box = mesh.local_box(entry.shape, shard.layout);
  if (shard.local_shape && *shard.local_shape != box.shape) {
    fail(ErrorCode::invalid_argument,
         "the local shape is {}, but the layout '{}' gives this rank {}, the part {} of {}  (split as Mesh::local_box "
         "does, or give the program's own box to Tensor::pieces)",
         format_shape(*shard.local_shape), to_string(shard.layout), format_shape(box.shape), to_string(box),
         format_shape(entry.shape));
  }
  hold_box(entry, box, shard.data, shard.strides);
}

void hold_flat_range(TensorEntry& entry, const TensorSpec::FlatRange& range) {
  const Box within = range.within ? *range.within : Box::whole(entry.shape);
  check_box(within, entry.shape);
  std::vector<Box> boxes = boxes_of_flat_range(within.shape, range.begin, range.end);
  check_dense_buffer(range.data, range.end - range.begin, entry.dtype,
                     [&] { return fmt::format("the range [{}, {})", range.begin, range.end); });

  const std::int64_t width = element_width(entry.dtype);
  std::int64_t offset = 0;
  for (Box& box : boxes) {
    for (std::size_t d = 0; d < box.start.size(); ++d) box.start[d] += within.start[d];
    hold_piece(entry, box, range.data, offset, dense_strides(box.shape, width));
    offset += box.size() * width;
  }
}

void check_storage_requests(const TensorSpec& spec) {
  if (spec.stored_dtype != spec.dtype && (spec.dtype != DType::float32 || spec.stored_dtype != DType::bfloat16)) {
    fail(ErrorCode::invalid_argument, "{} cannot be stored as {}: only float32 may be stored as bfloat16",
         to_string(spec.dtype), to_string(spec.stored_dtype));
  }
  for (const auto& [key, value] : spec.annotations) {
    if (!is_utf8(key) || !is_utf8(value)) {
      fail(ErrorCode::invalid_argument, R"(the annotation "{}" is not UTF-8 text)", printable(key));
    }
  }
}

}  // namespace

TensorEntry make_entry(const Tensor& tensor, const Mesh& mesh) {
  const TensorSpec& spec = TensorSpec::of(tensor);
  check_shape(spec.shape, element_width(spec.dtype));
  check_storage_requests(spec);

  TensorEntry entry;
  entry.dtype = spec.dtype;
  entry.stored_dtype = spec.stored_dtype;
  entry.shape = spec.shape;
  entry.frozen = spec.frozen;
  entry.annotations = spec.annotations;
  if (const auto* shard = std::get_if<TensorSpec::Sharded>(&spec.form)) {
    hold_shard(entry, *shard, mesh);
  } else if (const auto* range = std::get_if<TensorSpec::FlatRange>(&spec.form)) {
    hold_flat_range(entry, *range);
  } else if (const auto* pieces = std::get_if<std::vector<Piece>>(&spec.form)) {
    entry.pieces.reserve(pieces->size());
    for (const Piece& piece : *pieces) hold_box(entry, piece.box, piece.data, piece.strides);
  } else {
    fail(ErrorCode::invalid_argument, "the tensor has been moved from");
  }
  return entry;
}

}  // namespace meshckpt::internal
