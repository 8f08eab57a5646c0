#include "geometry/uncached_copy.hpp"

#include <algorithm>
#include <cstring>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

namespace meshckpt::internal {
namespace {

#ifdef __SSE2__
void copy_row_uncached(const std::byte* from, std::byte* to, std::size_t bytes) {
  constexpr std::size_t line = 64;
  std::size_t at = std::min(bytes, -reinterpret_cast<std::uintptr_t>(to) % line);
  std::memcpy(to, from, at);
  for (; at + line <= bytes; at += line) {
    const auto* source = reinterpret_cast<const __m128i*>(from + at);
    auto* target = reinterpret_cast<__m128i*>(to + at);
    const __m128i a = _mm_loadu_si128(source);
    const __m128i b = _mm_loadu_si128(source + 1);
    const __m128i c = _mm_loadu_si128(source + 2);
    const __m128i d = _mm_loadu_si128(source + 3);
    _mm_stream_si128(target, a);
    _mm_stream_si128(target + 1, b);
    _mm_stream_si128(target + 2, c);
    _mm_stream_si128(target + 3, d);
  }
  std::memcpy(to + at, from + at, bytes - at);
}

/// Such stores are not ordered with those that tell another thread of them.
void finish_uncached_stores() {
  _mm_sfence();
}
#else
void copy_row_uncached(const std::byte* from, std::byte* to, std::size_t bytes) {
  std::memcpy(to, from, bytes);
}
void finish_uncached_stores() {}
#endif

}  // namespace

void copy_rows_uncached(const std::byte* from, std::int64_t from_stride, std::byte* to, std::int64_t to_stride,
                        std::int64_t count, std::int64_t bytes) noexcept {
  for (std::int64_t row = 0; row < count; ++row)
    copy_row_uncached(from + row * from_stride, to + row * to_stride, bytes);
  finish_uncached_stores();
}

}  // namespace meshckpt::internal
