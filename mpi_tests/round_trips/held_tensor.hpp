#pragma once

#include <gtest/gtest.h>

#include <memory>
#include <vector>

#include "round_trips/round_trips.hpp"
#include "round_trips/scenario.hpp"

namespace meshckpt::test {

/// The memory of one rank's share of a tensor. Gaps between elements, and a margin at each end, hold poison.
class HeldTensor {
 public:
  /// `reference` is the whole tensor, row-major. The memory starts as poison.
  HeldTensor(DType dtype, Shape shape, Share share, const Bytes& reference, const TestMemory& memory);

  void fill();
  [[nodiscard]] Tensor tensor() const;
  /// Whether the elements equal the reference, and all other bytes are untouched.
  [[nodiscard]] ::testing::AssertionResult holds_reference() const;

 private:
  struct Allocation {
    Bytes expected;
    /// Of the first element, in bytes.
    std::int64_t origin = 0;
    Shape strides;
    std::shared_ptr<void> data;
  };

  [[nodiscard]] Allocation arrange(const Box& box, const Bytes& reference) const;
  [[nodiscard]] Buffer buffer_of(const Allocation& allocation) const;

  DType dtype_;
  Shape shape_;
  Share share_;
  TestMemory memory_;
  std::vector<Allocation> allocations_;
};

}  // namespace meshckpt::test
