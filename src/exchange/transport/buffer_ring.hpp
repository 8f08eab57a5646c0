#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <utility>

#include "device/host_buffer.hpp"

namespace meshckpt::internal {

/// Lends stretches of one buffer, which come back in the order in which they were taken. Each starts on a page.
class BufferRing {
 public:
  /// Finds the size of a ring: room for a dozen usual stretches or two of the largest, but no more than all need.
  /// A larger one would be slower, since a first touch of memory costs more than a copy.
  class Demand {
   public:
    void add(std::int64_t bytes);
    [[nodiscard]] std::int64_t ring_bytes() const;

   private:
    std::int64_t count_ = 0;
    std::int64_t total_ = 0;
    std::int64_t largest_ = 0;
  };

  explicit BufferRing(HostBuffer memory = {}) : memory_(std::move(memory)) {}

  [[nodiscard]] bool has_room(std::int64_t bytes) const { return place_for(bytes).has_value(); }
  /// There must be room. `bytes` may be 0, and that too is given back.
  [[nodiscard]] std::byte* take(std::int64_t bytes);
  void give_back_oldest();

 private:
  struct Stretch {
    std::int64_t begin = 0;
    std::int64_t end = 0;
  };

  [[nodiscard]] std::optional<std::int64_t> place_for(std::int64_t bytes) const;

  HostBuffer memory_;
  /// Oldest first, without the empty ones.
  std::deque<Stretch> lent_;
  std::deque<bool> is_empty_;
};

}  // namespace meshckpt::internal
