#include "device/rank_device.hpp"

#include <bit>

namespace meshckpt::internal {

HostBuffer DevicePools::borrow_pinned(std::int64_t bytes) {
  if (bytes == 0) return {};
  const std::scoped_lock lock(mutex_);
  auto found = pinned_.lower_bound(bytes);
  if (found == pinned_.end()) {
    // The new buffer replaces one that is too small, so the pool never holds more than were in use at once.
    if (!pinned_.empty()) pinned_.erase(pinned_.begin());
    const auto capacity = static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(std::max(bytes, 64 * kib)));
    found = pinned_.emplace(capacity, gpu_.allocate_pinned(capacity));
  }
  auto entry = std::move(*found);
  pinned_.erase(found);
  std::byte* data = entry.second.get();
  auto give_back = [pools = shared_from_this(), entry = std::move(entry)](std::byte* /*data*/) {
    const std::scoped_lock again(pools->mutex_);
    pools->pinned_.insert(entry);
  };
  return {std::shared_ptr<std::byte>(data, std::move(give_back)), bytes};
}

std::shared_ptr<CopyStream> DevicePools::borrow_stream() {
  const std::scoped_lock lock(mutex_);
  if (streams_.empty()) streams_.push_back(std::make_shared<CopyStream>(gpu_));
  const std::shared_ptr<CopyStream> stream = std::move(streams_.back());
  streams_.pop_back();
  return {stream.get(), [pools = shared_from_this(), stream](CopyStream* /*same*/) {
            stream->abandon();
            const std::scoped_lock again(pools->mutex_);
            pools->streams_.push_back(stream);
          }};
}

RankDevice& RankDevice::of(MeshContext& mesh) {
  std::shared_ptr<RankDevice>& device = mesh.kept().device;
  if (!device) device = std::make_shared<RankDevice>();
  return *device;
}

void RankDevice::use(const Gpu* gpu) {
  if (gpu != nullptr && (!pools_ || &pools_->gpu() != gpu)) pools_ = std::make_shared<DevicePools>(*gpu);
  in_use_ = gpu != nullptr;
}

HostBuffer RankDevice::staging_buffer(std::int64_t bytes) const {
  return in_use_ && bytes > 0 ? HostBuffer(gpu()->allocate_pinned(bytes), bytes) : HostBuffer(bytes);
}

}  // namespace meshckpt::internal
