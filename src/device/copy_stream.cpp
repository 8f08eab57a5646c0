#include "device/copy_stream.hpp"

#include <algorithm>
#include <cstdlib>

#include "base/errors.hpp"
#include "device/copy_pattern.hpp"

namespace meshckpt::internal {
namespace {

/// Rows or calls smaller than these leave the bus idle, so that a second pass on the host is the cheaper way.
constexpr std::int64_t efficient_row_bytes = 512;
constexpr std::int64_t efficient_call_bytes = 64 * kib;
constexpr std::int64_t bounce_alignment = 16;
constexpr std::size_t casting_threads = 8;
constexpr std::size_t most_held_back = 256;
constexpr std::int64_t most_held_back_bytes = 2 * mib;

const View& device_side(const View& from, const View& to) {
  return from.memory == Memory::device ? from : to;
}

bool is_better_direct(const View& from, const View& to) {
  if (from.dtype != to.dtype) return false;
  if (from.is_dense() && to.is_dense()) return true;
  const View& device = device_side(from, to);
  const CopyPattern direct(from, to);
  const CopyPattern mirrored(device, mirror_of(device, device.data));
  return direct.width() >= std::min(mirrored.width(), efficient_row_bytes) &&
         direct.calls() <= std::max(mirrored.calls(), device.bytes() / efficient_call_bytes);
}

std::size_t outermost_dimension(const View& view) {
  std::size_t outermost = 0;
  for (std::size_t d = 1; d < view.shape.size(); ++d) {
    const bool is_further_out = std::abs(view.strides[d]) > std::abs(view.strides[outermost]);
    if (view.shape[d] > 1 && (view.shape[outermost] == 1 || is_further_out)) outermost = d;
  }
  return outermost;
}

View slab_of(View view, std::size_t dimension, std::int64_t start, std::int64_t count) {
  view.data += start * view.strides[dimension];
  view.shape[dimension] = std::min(count, view.shape[dimension] - start);
  return view;
}

}  // namespace

CopyStream::CopyStream(const Gpu& gpu)
    : gpu_(gpu),
      stream_(gpu.create_stream()),
      handover_(gpu.create_event()),
      lanes_("meshckpt-cast", casting_threads) {}

void CopyStream::bounce_through(HostBuffer memory) {
  bounce_memory_ = std::move(memory);
  bounce_used_ = 0;
}

void CopyStream::follow(Gpu::Stream stream) {
  flush();
  gpu_.record(handover_.get(), stream);
  gpu_.order_after(handover_.get(), stream_.get());
}

void CopyStream::follow(CopyStream& other) {
  other.flush();
  follow(other.stream_.get());
}

Gpu::Stream CopyStream::for_other_work() {
  has_unmarked_ = true;
  flush();
  return stream_.get();
}

void CopyStream::copy(const View& from, const View& to) {
  if (from.bytes() == 0) return;
  if (from.memory == to.memory) {
    if (from.dtype != to.dtype) fail(ErrorCode::internal, "a copy within a device cannot cast");
    queue(from, to);
  } else if (is_better_direct(from, to)) {
    queue(from, to);
  } else {
    copy_through_bounce(from, to);
  }
}

void CopyStream::zero(const View& view) {
  if (view.bytes() == 0) return;
  CopyPattern(view, view, false).for_each([&](const Pitched& /*same*/, const Pitched& to, const Extent& extent) {
    gpu_.zero(to, extent, for_other_work());
  });
}

void CopyStream::queue(const View& from, const View& to) {
  has_unmarked_ = true;
  CopyPattern(from, to).for_each([&](const Pitched& source, const Pitched& target, const Extent& extent) {
    held_back_.push_back({source, target, extent});
    held_back_bytes_ += extent.width * extent.height * extent.depth;
    if (held_back_.size() >= most_held_back || held_back_bytes_ >= most_held_back_bytes) flush();
  });
}

void CopyStream::flush() {
  held_back_bytes_ = 0;
  if (!held_back_.empty()) gpu_.copy_all(std::exchange(held_back_, {}), stream_.get());
}

// NOLINTNEXTLINE(misc-no-recursion): once per dimension at most
void CopyStream::copy_through_bounce(const View& from, const View& to) {
  const View& device = device_side(from, to);
  if (bounce_bytes() == 0) fail(ErrorCode::internal, "a copy needs a bounce buffer, and has none");
  if (device.bytes() > bounce_bytes()) {
    const std::size_t dimension = outermost_dimension(device);
    const std::int64_t extent = device.shape[dimension];
    const std::int64_t step = std::max<std::int64_t>(1, bounce_bytes() / (device.bytes() / extent));
    for (std::int64_t start = 0; start < extent; start += step) {
      copy_through_bounce(slab_of(from, dimension, start, step), slab_of(to, dimension, start, step));
    }
    return;
  }
  const View mirror = mirror_of(device, reserve_bounce(device.bytes()));
  if (from.memory == Memory::device) {
    queue(from, mirror);
    host_copies_.emplace_back(mirror, to);
  } else {
    copy_elements(from, mirror);
    queue(mirror, to);
  }
}

std::byte* CopyStream::reserve_bounce(std::int64_t bytes) {
  if (bounce_used_ + bytes > bounce_bytes()) {
    bounce_free_after_.at(bounce_) = mark();
    bounce_ = (bounce_ + 1) % bounce_buffers;
    bounce_used_ = 0;
    wait(bounce_free_after_.at(bounce_));
  }
  return bounce_memory_.data() + bounce_ * bounce_bytes() +
         std::exchange(bounce_used_, bounce_used_ + round_up(bytes, bounce_alignment));
}

CopyStream::Ticket CopyStream::mark() {
  if (!has_unmarked_) return newest();
  flush();
  if (spare_events_.empty()) spare_events_.push_back(gpu_.create_event());
  const Gpu::Event event = spare_events_.back().get();
  gpu_.record(event, stream_.get());
  marked_.push_back({std::move(spare_events_.back()), {}});
  spare_events_.pop_back();
  has_unmarked_ = false;
  if (host_copies_.empty()) return newest();
  marked_.back().on_host = lanes_.give([this, event, copies = std::exchange(host_copies_, {})](std::size_t /*lane*/) {
    gpu_.wait(event);
    for (const auto& [from, to] : copies) copy_elements(from, to);
  });
  return newest();
}

bool CopyStream::is_done(Ticket ticket) {
  while (done_ < ticket && marked_.front().on_host.done() && gpu_.is_done(marked_.front().event.get())) retire_oldest();
  return done_ >= ticket;
}

void CopyStream::wait(Ticket ticket) {
  while (done_ < ticket) {
    gpu_.wait(marked_.front().event.get());
    retire_oldest();
  }
}

void CopyStream::retire_oldest() {
  marked_.front().on_host.finish();
  spare_events_.push_back(std::move(marked_.front().event));
  marked_.pop_front();
  ++done_;
}

void CopyStream::abandon() noexcept {
  // With one hardware queue, a wait for the stream may also wait for a transfer that was queued after its copies.
  const auto await_last_mark = [&] {
    if (!marked_.empty()) gpu_.wait(marked_.back().event.get());
  };
  // If this fails too, the context is lost and nothing runs any more. The first failure is the one to report.
  if (has_unmarked_ || !FirstFailure().attempt(await_last_mark)) {
    FirstFailure().attempt([&] { gpu_.wait(stream_.get()); });
  }
  done_ = newest();
  marked_.clear();
  lanes_.join();
  held_back_.clear();
  host_copies_.clear();
  has_unmarked_ = false;
}

}  // namespace meshckpt::internal
