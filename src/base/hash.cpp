#include "base/hash.hpp"

#include <xxhash.h>
#ifdef MESHCKPT_XXHASH_DISPATCH
#include <xxh_x86dispatch.h>  // replaces XXH3_64bits with a version that picks the CPU's widest vectors
#endif

namespace meshckpt::internal {

std::uint64_t checksum(std::span<const std::byte> bytes) noexcept {
  return XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace meshckpt::internal
