#include "base/wire.hpp"

namespace meshckpt::internal::wire {

void Writer::append(const void* data, std::size_t size) {
  const auto* bytes = static_cast<const std::byte*>(data);
  message_.insert(message_.end(), bytes, bytes + size);
}

void Reader::extract(void* data, std::size_t size) {
  if (size > rest_.size()) fail(ErrorCode::internal, "a message is cut short; do all ranks run the same meshckpt?");
  if (size > 0) std::memcpy(data, rest_.data(), size);
  rest_ = rest_.subspan(size);
}

}  // namespace meshckpt::internal::wire
