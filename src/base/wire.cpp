#include "base/wire.hpp"

#include <algorithm>

namespace meshckpt::internal::wire {

void Writer::grow(std::size_t more) {
  // A page at a time, so that the vector's spare capacity is never touched.
  constexpr std::size_t page = 4096;
  buffer_.resize(used_ + more + std::min(used_ + 64, page));
}

void Reader::fail_cut_short() {
  fail(ErrorCode::internal, "a message is cut short; do all ranks run the same meshckpt?");
}

}  // namespace meshckpt::internal::wire
