#pragma once

#include <cstdint>
#include <functional>

namespace meshckpt::bench {

/// What some work cost the thread that ran it.
struct Cost {
  /// Processor time, so other programs do not disturb it.
  double seconds = 0;
  /// Of what it took through `new`: the most at once, and what it still held at the end.
  std::int64_t peak_bytes = 0;
  std::int64_t kept_bytes = 0;

  /// Becomes the cost of this work followed by `later`.
  void then(const Cost& later);
  /// Takes the larger of each figure.
  void or_worse(const Cost& other);
};

/// `work` must not free what it did not allocate.
[[nodiscard]] Cost cost_of(const std::function<void()>& work);

}  // namespace meshckpt::bench
