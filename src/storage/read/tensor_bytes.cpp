#include "storage/read/tensor_bytes.hpp"

#include <algorithm>
#include <cstring>

#include "geometry/shape.hpp"

namespace meshckpt::internal {

std::span<const std::byte> TensorBytes::block(std::uint32_t tensor, std::int64_t begin) {
  if (held_ != std::pair(tensor, begin)) {
    held_.reset();
    block_.resize(std::min(inventory_.block_bytes, inventory_.tensors[tensor].info.bytes() - begin));
    source_.read(tensor, begin, block_);
    held_ = {tensor, begin};
  }
  return block_;
}

void TensorBytes::read(std::uint32_t tensor, std::int64_t begin, std::span<std::byte> out) {
  const std::int64_t block_bytes = inventory_.block_bytes;
  while (!out.empty()) {
    const std::int64_t within = begin % block_bytes;
    std::int64_t done = within == 0 ? std::ssize(out) / block_bytes * block_bytes : 0;
    if (done > 0) {
      source_.read(tensor, begin, out.first(done));
    } else {
      const std::span<const std::byte> rest = block(tensor, begin - within).subspan(within);
      done = std::min(std::ssize(rest), std::ssize(out));
      std::memcpy(out.data(), rest.data(), done);
    }
    begin += done;
    out = out.subspan(done);
  }
}

void TensorBytes::read(std::uint32_t tensor, const Box& box, std::span<std::byte> out) {
  if (out.empty()) return;
  const TensorInfo& info = inventory_.tensors[tensor].info;
  const Dims strides = dense_strides(info.shape, info.element_bytes);

  // A run spans the dimensions that the box holds whole, and the one before them. The others count runs.
  std::size_t outer = box.shape.size();
  std::int64_t run_bytes = info.element_bytes;
  while (outer > 0) {
    --outer;
    run_bytes *= box.shape[outer];
    if (box.shape[outer] != info.shape[outer]) break;
  }
  std::int64_t begin = 0;
  for (std::size_t d = 0; d < strides.size(); ++d) begin += box.start[d] * strides[d];

  for (Shape index(outer); !out.empty(); out = out.subspan(run_bytes)) {
    read(tensor, begin, out.first(run_bytes));
    for (std::size_t d = outer; d-- > 0;) {
      begin += strides[d];
      if (++index[d] < box.shape[d]) break;
      begin -= std::exchange(index[d], 0) * strides[d];
    }
  }
}

}  // namespace meshckpt::internal
