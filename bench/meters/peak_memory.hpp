#pragma once

#include <cstdint>

namespace meshckpt::bench {

/// Watches the resident memory of this process, as the kernel counts it.
class PeakMemory {
 public:
  /// What is resident now does not count.
  PeakMemory();

  /// Forgets the peak so far, but not memory that is still held.
  void restart() const;
  [[nodiscard]] std::int64_t bytes() const;

 private:
  std::int64_t baseline_;
};

}  // namespace meshckpt::bench
