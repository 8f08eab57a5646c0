#include "geometry/dims.hpp"

#include <gtest/gtest.h>

#include <numeric>

namespace meshckpt::test {
namespace {

using internal::Dims;

Shape counting_to(std::size_t size) {
  Shape shape(size);
  std::iota(shape.begin(), shape.end(), 1);
  return shape;
}

TEST(Dims, KeepsItsNumbersWhileItGrowsAndShrinks) {
  Dims dims;
  for (std::size_t size = 1; size <= 9; ++size) {
    dims.push_back(static_cast<std::int64_t>(size));
    EXPECT_EQ(dims.to_shape(), counting_to(size));
  }
  dims.resize(2);
  EXPECT_EQ(Dims(dims).to_shape(), counting_to(2));
  dims.resize(3, 7);
  EXPECT_EQ(dims.to_shape(), (Shape{1, 2, 7}));
}

TEST(Dims, CopiesAreIndependentAtEverySize) {
  for (std::size_t from = 1; from <= 6; ++from) {
    for (std::size_t to = 0; to <= 6; ++to) {
      Dims original = counting_to(from);
      Dims copy(to, -1);
      copy = original;
      original[0] = 99;
      const Dims moved = std::move(copy);
      EXPECT_EQ(moved.to_shape(), counting_to(from));
    }
  }
}

TEST(Dims, IsOrderedAsAShapeIs) {
  const std::vector<Shape> shapes = {{}, {1}, {1, 2}, {1, 2, 3, 4, 5}, {1, 2, 3, 4, 6}, {2}};
  for (const Shape& a : shapes) {
    for (const Shape& b : shapes) {
      EXPECT_EQ(Dims(a) < Dims(b), a < b);
      EXPECT_EQ(Dims(a) == Dims(b), a == b);
    }
  }
}

}  // namespace
}  // namespace meshckpt::test
