#include "bench/planning/cost.hpp"

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <ctime>
#include <new>

namespace meshckpt::bench {
namespace {

thread_local Cost* being_counted = nullptr;

void count_block(void* block, std::int64_t sign) {
  if (being_counted == nullptr || block == nullptr) return;
  constexpr std::size_t malloc_header = sizeof(std::size_t);
  being_counted->kept_bytes += sign * static_cast<std::int64_t>(::malloc_usable_size(block) + malloc_header);
  being_counted->peak_bytes = std::max(being_counted->peak_bytes, being_counted->kept_bytes);
}

double processor_seconds() {
  std::timespec now{};
  ::clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
  return static_cast<double>(now.tv_sec) + static_cast<double>(now.tv_nsec) * 1e-9;
}

struct Counting {
  explicit Counting(Cost& cost) { being_counted = &cost; }
  ~Counting() { being_counted = nullptr; }
};

}  // namespace

void Cost::then(const Cost& later) {
  seconds += later.seconds;
  peak_bytes = std::max(peak_bytes, kept_bytes + later.peak_bytes);
  kept_bytes += later.kept_bytes;
}

void Cost::or_worse(const Cost& other) {
  seconds = std::max(seconds, other.seconds);
  peak_bytes = std::max(peak_bytes, other.peak_bytes);
  kept_bytes = std::max(kept_bytes, other.kept_bytes);
}

Cost cost_of(const std::function<void()>& work) {
  Cost cost;
  const double began = processor_seconds();
  {
    const Counting counting(cost);
    work();
  }
  cost.seconds = processor_seconds() - began;
  return cost;
}

}  // namespace meshckpt::bench

// One process plays every rank, so its resident size says nothing about one of them. The other forms of `new` and
// `delete` call these.
[[gnu::noinline]] void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  void* const block = std::malloc(std::max<std::size_t>(bytes, 1));
  meshckpt::bench::count_block(block, 1);
  return block;
}

[[gnu::noinline]] void* operator new(std::size_t bytes) {
  void* const block = ::operator new(bytes, std::nothrow);
  if (block == nullptr) throw std::bad_alloc();
  return block;
}

[[gnu::noinline]] void operator delete(void* block) noexcept {
  meshckpt::bench::count_block(block, -1);
  std::free(block);
}

[[gnu::noinline]] void operator delete(void* block, std::size_t /*bytes*/) noexcept {
  ::operator delete(block);
}
