#pragma once

#include <cstdint>

namespace meshckpt::test {

/// The same sequence on every platform, so that a failure can be repeated.
class RandomNumbers {
 public:
  /// From `low` to `high`, both included.
  std::int64_t between(std::int64_t low, std::int64_t high) {
    state_ = state_ * 6364136223846793005U + 1442695040888963407U;
    return low + static_cast<std::int64_t>(state_ >> 33) % (high - low + 1);
  }

 private:
  std::uint64_t state_ = 1;
};

}  // namespace meshckpt::test
