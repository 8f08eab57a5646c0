#include "device/copier.hpp"

#include "device/rank_device.hpp"

namespace meshckpt::internal {

Copier::Copier(MeshContext& mesh) : device_(&RankDevice::of(mesh)) {
  for (const Gpu* gpu : device_->gpus()) streams_.push_back(device_->borrow_stream(*gpu));
}

template <class Work>
void Copier::on_device(Work work) {
  try {
    if (!is_stopped_) work();
  } catch (...) {
    abandon();
    throw;
  }
}

void Copier::copy(const View& from, const View& to, NextRead next_read) {
  if (from.memory == Memory::host && to.memory == Memory::host) return copy_elements(from, to, next_read);
  if (from.bytes() > 0) on_device([&] { stream_for(from.memory == Memory::device ? from : to).copy(from, to); });
}

void Copier::zero(const View& view) {
  if (view.memory == Memory::host) return zero_elements(view);
  if (view.bytes() > 0) on_device([&] { stream_for(view).zero(view); });
}

Copier::Ticket Copier::mark() {
  Ticket ticket;
  on_device([&] {
    for (const auto& stream : streams_) ticket.push_back(stream->mark());
  });
  return ticket;
}

void Copier::wait(const Ticket& ticket) {
  on_device([&] {
    for (std::size_t i = 0; i < ticket.size(); ++i) streams_[i]->wait(ticket[i]);
  });
}

void Copier::stop() noexcept {
  abandon();
  is_stopped_ = true;
}

void Copier::abandon() noexcept {
  for (const auto& stream : streams_) stream->abandon();
}

HostBuffer Copier::host_buffer(std::int64_t bytes) const {
  return device_ != nullptr ? device_->borrow_buffer(bytes) : HostBuffer(bytes);
}

CopyStream& Copier::stream_for(const View& view) const {
  if (streams_.size() == 1) return *streams_.front();
  const std::optional<DeviceAddress> address = Gpu::locate(view.data);
  for (const auto& stream : streams_) {
    if (address && address->device == stream->gpu().index()) return *stream;
  }
  fail(ErrorCode::internal, "device memory was not located before it was copied");
}

}  // namespace meshckpt::internal
