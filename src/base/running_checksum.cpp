#include "base/running_checksum.hpp"

// Only this way is the layout of the state ours to copy: a shared library may have another.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

namespace meshckpt::internal {
namespace {

XXH3_state_t resume(std::span<const std::byte> saved) {
  XXH3_state_t state{};
  XXH3_64bits_reset(&state);
  // The one pointer in it, which differs from process to process.
  const unsigned char* secret = state.extSecret;
  std::ranges::copy(saved, std::as_writable_bytes(std::span(&state, 1)).begin());
  state.extSecret = secret;
  return state;
}

}  // namespace

void RunningChecksum::add(std::span<const std::byte> piece) {
  XXH3_state_t state = resume(state_);
  XXH3_64bits_update(&state, piece.data(), piece.size());
  const std::span<const std::byte> saved = std::as_bytes(std::span(&state, 1));
  state_.assign(saved.begin(), saved.end());
  bytes_ += std::ssize(piece);
}

std::uint64_t RunningChecksum::value() const {
  const XXH3_state_t state = resume(state_);
  return XXH3_64bits_digest(&state);
}

}  // namespace meshckpt::internal
