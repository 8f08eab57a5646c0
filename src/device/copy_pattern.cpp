#include "device/copy_pattern.hpp"

#include <algorithm>
#include <cstdlib>
#include <numeric>

namespace meshckpt::internal {

CopyPattern::CopyPattern(const View& from, const View& to, bool allow_depth)
    : from_{from.data, from.memory}, to_{to.data, to.memory}, extent_{static_cast<std::int64_t>(size_of(from.dtype))} {
  for (std::size_t d = 0; d < from.shape.size(); ++d) {
    Dimension dimension = {from.shape[d], from.strides[d], to.strides[d]};
    if (dimension.count == 1 || (dimension.from_stride == 0 && dimension.to_stride == 0)) continue;
    if (dimension.from_stride < 0 && dimension.to_stride < 0) {
      from_.data += (dimension.count - 1) * dimension.from_stride;
      to_.data += (dimension.count - 1) * dimension.to_stride;
      dimension = {dimension.count, -dimension.from_stride, -dimension.to_stride};
    }
    loops_.push_back(dimension);
  }
  merge_loops();
  take_rows(allow_depth);
}

void CopyPattern::merge_loops() {
  std::ranges::sort(loops_, {}, [](const Dimension& dimension) { return std::abs(dimension.to_stride); });
  std::vector<Dimension> merged;
  for (const Dimension& next : loops_) {
    Dimension* last = merged.empty() ? nullptr : &merged.back();
    if (next.from_stride == extent_.width && next.to_stride == extent_.width) {
      extent_.width *= next.count;
    } else if (last != nullptr && next.from_stride == last->from_stride * last->count &&
               next.to_stride == last->to_stride * last->count) {
      last->count *= next.count;
    } else {
      merged.push_back(next);
    }
  }
  loops_ = std::move(merged);
}

/// Moves the one or two dimensions that leave the fewest calls from the loops into the extent.
void CopyPattern::take_rows(bool allow_depth) {
  const auto is_pitch = [&](std::int64_t stride) { return stride >= extent_.width && stride <= max_pitch; };
  const auto is_slice = [](std::int64_t stride, std::int64_t pitch, std::int64_t height) {
    return stride % pitch == 0 && stride / pitch >= height && stride <= max_pitch;
  };
  std::vector<std::size_t> taken;
  const auto consider = [&](const Dimension& rows, const Dimension& slices, std::vector<std::size_t> dimensions) {
    if (rows.count * slices.count <= extent_.height * extent_.depth) return;
    extent_ = {extent_.width, rows.count, slices.count};
    from_ = {from_.data, from_.memory, rows.from_stride, slices.from_stride / rows.from_stride};
    to_ = {to_.data, to_.memory, rows.to_stride, slices.to_stride / rows.to_stride};
    taken = std::move(dimensions);
  };
  for (std::size_t r = 0; r < loops_.size(); ++r) {
    const Dimension& rows = loops_[r];
    if (!is_pitch(rows.from_stride) || !is_pitch(rows.to_stride)) continue;
    consider(rows, {1, 0, 0}, {r});
    for (std::size_t s = r + 1; allow_depth && s < loops_.size(); ++s) {
      if (is_slice(loops_[s].from_stride, rows.from_stride, rows.count) &&
          is_slice(loops_[s].to_stride, rows.to_stride, rows.count)) {
        consider(rows, loops_[s], {s, r});
      }
    }
  }
  for (const std::size_t d : taken) loops_.erase(loops_.begin() + static_cast<std::ptrdiff_t>(d));
}

std::int64_t CopyPattern::calls() const noexcept {
  std::int64_t calls = 1;
  for (const Dimension& loop : loops_) calls *= loop.count;
  return calls;
}

void CopyPattern::for_each(const Visit& visit) const {
  for (std::int64_t call = 0, end = calls(); call < end; ++call) {
    Pitched from = from_;
    Pitched to = to_;
    std::int64_t rest = call;
    for (const Dimension& loop : loops_) {
      from.data += rest % loop.count * loop.from_stride;
      to.data += rest % loop.count * loop.to_stride;
      rest /= loop.count;
    }
    visit(from, to, extent_);
  }
}

View mirror_of(const View& view, std::byte* data) {
  std::vector<std::size_t> order(view.shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t d) { return std::abs(view.strides[d]); });

  View mirror = {data, view.dtype, view.shape, Shape(view.shape.size()), Memory::host};
  auto stride = static_cast<std::int64_t>(size_of(view.dtype));
  for (const std::size_t d : order) {
    if (view.strides[d] == 0) continue;
    mirror.strides[d] = view.strides[d] < 0 ? -stride : stride;
    if (view.strides[d] < 0) mirror.data += (view.shape[d] - 1) * stride;
    stride *= view.shape[d];
  }
  return mirror;
}

bool packs_on_device(const View& view, DType dtype) {
  if (view.memory != Memory::device || view.dtype != dtype) return false;
  std::int64_t inner_span = 0;
  for (std::size_t d = view.shape.size(); d-- > 0;) {
    if (view.shape[d] == 1) continue;
    const bool in_order =
        inner_span == 0 ? view.strides[d] == static_cast<std::int64_t>(size_of(dtype)) : view.strides[d] >= inner_span;
    if (!in_order) return false;
    inner_span = view.strides[d] * view.shape[d];
  }
  return true;
}

}  // namespace meshckpt::internal
