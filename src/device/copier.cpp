#include "device/copier.hpp"

#include "device/rank_device.hpp"

namespace meshckpt::internal {

Copier::Copier(MeshContext& mesh, void* stream) : pools_(RankDevice::of(mesh).pools()) {
  if (!pools_) return;
  stream_ = pools_->borrow_stream();
  try {
    stream_->follow(static_cast<Gpu::Stream>(stream));
  } catch (const Error& error) {
    fail(error.code(), "cannot wait for the stream, which must be one of CUDA device {}: {}", pools_->gpu().index(),
         error.cause());
  }
}

template <class Work>
auto Copier::on_device(Work work) {
  try {
    return work(stream());
  } catch (...) {
    abandon();
    throw;
  }
}

void Copier::copy(const View& from, const View& to, NextRead next_read) {
  if (from.memory == Memory::host && to.memory == Memory::host) return copy_elements(from, to, next_read);
  on_device([&](CopyStream& stream) { stream.copy(from, to); });
}

void Copier::zero(const View& view) {
  if (view.memory == Memory::host) return zero_elements(view);
  on_device([&](CopyStream& stream) { stream.zero(view); });
}

Copier::Ticket Copier::mark() {
  return stream_ ? on_device([](CopyStream& stream) { return stream.mark(); }) : 0;
}

void Copier::wait(Ticket ticket) {
  if (stream_) on_device([&](CopyStream& stream) { stream.wait(ticket); });
}

void Copier::abandon() noexcept {
  if (stream_) stream_->abandon();
}

HostBuffer Copier::host_buffer(std::int64_t bytes) const {
  return pools_ ? pools_->borrow_pinned(bytes) : HostBuffer(bytes);
}

CopyStream& Copier::stream() const {
  if (!stream_) fail(ErrorCode::internal, "device memory was not located before it was copied");
  return *stream_;
}

}  // namespace meshckpt::internal
