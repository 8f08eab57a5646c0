#include "exchange/transport/buffer_ring.hpp"

#include <algorithm>

#include "base/numbers.hpp"

namespace meshckpt::internal {
namespace {

std::int64_t in_whole_pages(std::int64_t bytes) {
  return round_up(bytes, 4 * kib);
}

}  // namespace

void BufferRing::Demand::add(std::int64_t bytes) {
  count_ += bytes > 0 ? 1 : 0;
  total_ += in_whole_pages(bytes);
  largest_ = std::max(largest_, in_whole_pages(bytes));
}

std::int64_t BufferRing::Demand::ring_bytes() const {
  const std::int64_t dozen = 12 * in_whole_pages(total_ / std::max<std::int64_t>(count_, 1));
  return std::min(total_, std::max(2 * largest_, std::min(dozen, 64 * mib)));
}

std::optional<std::int64_t> BufferRing::place_for(std::int64_t bytes) const {
  bytes = in_whole_pages(bytes);
  if (bytes == 0) return 0;
  const Stretch used = lent_.empty() ? Stretch{} : Stretch{lent_.front().begin, lent_.back().end};
  const bool has_wrapped = !lent_.empty() && used.end <= used.begin;
  if (used.end + bytes <= (has_wrapped ? used.begin : memory_.size())) return used.end;
  if (!has_wrapped && bytes <= used.begin) return 0;
  return std::nullopt;
}

std::byte* BufferRing::take(std::int64_t bytes) {
  const std::int64_t begin = place_for(bytes).value();
  is_empty_.push_back(bytes == 0);
  if (bytes > 0) lent_.push_back({begin, begin + in_whole_pages(bytes)});
  return memory_.data() + begin;
}

void BufferRing::give_back_oldest() {
  if (!is_empty_.front()) lent_.pop_front();
  is_empty_.pop_front();
}

}  // namespace meshckpt::internal
