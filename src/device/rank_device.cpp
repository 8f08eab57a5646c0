#include "device/rank_device.hpp"

#include <algorithm>
#include <bit>
#include <mutex>

#include "base/text.hpp"

namespace meshckpt::internal {
namespace {

/// A job that keeps a receive posted does so at every call, and should not pay the longer wait each time.
constexpr Seconds first_patience{2};
constexpr Seconds later_patience{0.1};
/// More would overflow the clock.
constexpr Seconds longest_patience{1e9};

template <class Work>
void on_callers_stream(const Gpu& gpu, Work work) {
  try {
    work();
  } catch (const Error& error) {
    fail(error.code(), "cannot wait for the stream, which must be one of CUDA device {}: {}", gpu.index(),
         error.cause());
  }
}

}  // namespace

struct RankDevice::Pools {
  /// The smallest that is large enough, or else one to replace. So there are never more than were in use at once.
  HostBuffer take_buffer(std::int64_t bytes) {
    const std::scoped_lock lock(mutex);
    if (buffers.empty()) return {};
    const auto fitting = buffers.lower_bound(bytes);
    return std::move(buffers.extract(fitting != buffers.end() ? fitting : buffers.begin()).mapped());
  }

  std::shared_ptr<CopyStream> take_stream(const Gpu& gpu) {
    const std::scoped_lock lock(mutex);
    const auto spare = streams.extract(&gpu);
    return spare ? spare.mapped() : std::make_shared<CopyStream>(gpu);
  }

  std::mutex mutex;
  std::multimap<std::int64_t, HostBuffer> buffers;
  std::multimap<const Gpu*, std::shared_ptr<CopyStream>> streams;
};

RankDevice::RankDevice(Logger log) : log_(std::move(log)), pools_(std::make_shared<Pools>()) {}

RankDevice& RankDevice::of(MeshContext& mesh) {
  std::shared_ptr<RankDevice>& device = mesh.kept().device;
  if (!device) device = std::make_shared<RankDevice>(mesh.log());
  return *device;
}

void RankDevice::use(std::vector<const Gpu*> gpus, Gpu::Stream stream) {
  if (gpus.size() > 1 && stream != nullptr) {
    fail(ErrorCode::invalid_argument,
         "a stream belongs to one CUDA device, but the tensors are on {}  (give no stream, and have each device's "
         "default stream wait for your work)",
         gpus.size());
  }
  gpus_ = std::move(gpus);
  stream_ = stream;
  if (is_idle_) was_busy_last_time_ = !*is_idle_;
  is_idle_.reset();
}

bool RankDevice::falls_idle() {
  return is_idle_ ? *is_idle_ : falls_idle_within(was_busy_last_time_ ? later_patience : first_patience);
}

bool RankDevice::falls_idle_within(Seconds patience) {
  if (gpus_.empty() || is_idle_ == true) return true;
  for (const Gpu* gpu : gpus_) on_callers_stream(*gpu, [&] { gpu->wait(stream_); });
  const auto limit = Clock::now() + std::chrono::duration_cast<Clock::duration>(std::min(patience, longest_patience));
  is_idle_ = std::ranges::all_of(
      gpus_, [&](const Gpu* gpu) { return idle_watches_.try_emplace(gpu, *gpu).first->second.is_idle_by(limit); });
  if (*is_idle_) outgrown_.clear();
  return *is_idle_;
}

void RankDevice::fit(HostBuffer& buffer, std::int64_t bytes) {
  if (buffer.size() < bytes) {
    retire(std::exchange(buffer, {}));  // first, so that the two are never held at once
    buffer = HostBuffer(bytes);
  }
  if (!gpus_.empty() && bytes > 0 && !buffer.is_pinned() && buffer.size() < least_refused_bytes_) pin(buffer);
}

void RankDevice::retire(HostBuffer buffer) {
  if (buffer.is_pinned() && !falls_idle()) outgrown_.push_back(std::move(buffer));
}

void RankDevice::pin(HostBuffer& buffer) {
  FirstFailure failure;
  if (falls_idle() && failure.attempt([&] { buffer.pin(*gpus_.front()); })) return;
  if (failure.error()) least_refused_bytes_ = buffer.size();
  if (std::exchange(has_warned_, true)) return;
  log_.warning(fmt::format("copies from and to the GPU are slower, since {} of host memory cannot be pinned: {}",
                           format_bytes(buffer.size()),
                           failure.error()
                               ? failure.error()->cause()
                               : "the job's work on the GPU does not end  (call prepare while it is idle)"));
}

HostBuffer RankDevice::borrow_buffer(std::int64_t bytes) {
  if (gpus_.empty() || bytes == 0) return HostBuffer(bytes);
  const auto capacity = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(std::max(bytes, 64 * kib)));
  const std::shared_ptr<HostBuffer> buffer(new HostBuffer(pools_->take_buffer(capacity)),
                                           [pools = pools_](HostBuffer* back) {
                                             const std::unique_ptr<HostBuffer> ended(back);
                                             const std::scoped_lock lock(pools->mutex);
                                             pools->buffers.emplace(ended->size(), std::move(*ended));
                                           });
  fit(*buffer, capacity);
  return {std::shared_ptr<std::byte>(buffer, buffer->data()), bytes};
}

std::shared_ptr<CopyStream> RankDevice::borrow_stream(const Gpu& gpu) {
  const std::shared_ptr<CopyStream> stream = pools_->take_stream(gpu);
  std::shared_ptr<CopyStream> lent(stream.get(), [pools = pools_, stream](CopyStream* /*same*/) {
    stream->abandon();
    stream->bounce_through({});
    const std::scoped_lock lock(pools->mutex);
    pools->streams.emplace(&stream->gpu(), stream);
  });
  lent->bounce_through(borrow_buffer(CopyStream::usual_bounce_bytes));
  on_callers_stream(gpu, [&] { lent->follow(stream_); });
  return lent;
}

}  // namespace meshckpt::internal
