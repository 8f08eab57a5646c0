#include "geometry/coverage.hpp"

#include "geometry/shape.hpp"
#include "harness/harness.hpp"
#include "random_numbers.hpp"

namespace meshckpt::internal {
namespace {

Box small_random_box(test::RandomNumbers& random, const Shape& shape) {
  Box box;
  for (const std::int64_t extent : shape) {
    box.start.push_back(random.between(0, extent - 1));
    box.shape.push_back(random.between(1, std::min<std::int64_t>(3, extent - box.start.back())));
  }
  return box;
}

bool touches_any(const Box& box, const std::vector<Box>& others) {
  return std::any_of(others.begin(), others.end(), [&](const Box& other) { return intersect(box, other).has_value(); });
}

TEST(Coverage, AgreesWithComparingEveryPair) {
  test::RandomNumbers random;
  for (int trial = 0; trial < 200; ++trial) {
    Shape shape(random.between(0, 3));
    for (std::int64_t& extent : shape) extent = random.between(1, 6);
    std::vector<Box> boxes;
    std::int64_t covered = 0;
    for (int attempt = 0; attempt < 40; ++attempt) {
      const std::optional<Box> hole = find_hole(shape, boxes);
      ASSERT_EQ(hole.has_value(), covered < element_count(shape));
      ASSERT_FALSE(hole && (hole->empty() || touches_any(*hole, boxes)));

      const Box box = small_random_box(random, shape);
      const bool overlaps = touches_any(box, boxes);
      boxes.push_back(box);
      const auto pair = find_overlap(boxes);
      ASSERT_EQ(pair.has_value(), overlaps);
      if (overlaps) {
        ASSERT_TRUE(pair->first < pair->second && intersect(boxes[pair->first], boxes[pair->second]));
        boxes.pop_back();
      } else {
        covered += box.size();
      }
    }
  }
}

TEST(Coverage, NamesAllOfAMissingShardAmongManyThousands) {
  std::vector<Box> boxes;
  for (std::int64_t i = 0; i < 40000; ++i) boxes.push_back({{i % 200 * 1000, i / 200 * 77}, {1000, 77}});
  EXPECT_EQ(find_overlap(boxes), std::nullopt);
  EXPECT_EQ(find_hole({200000, 15400}, boxes), std::nullopt);

  const Box missing = std::exchange(boxes[12345], Box::whole({0, 0}));
  EXPECT_EQ(find_hole({200000, 15400}, boxes), missing);
  boxes[12345] = {{999, 76}, {1, 1}};
  EXPECT_EQ(find_overlap(boxes), (std::pair<std::size_t, std::size_t>(0, 12345)));
}

TEST(Coverage, AcceptsBoxesThatNoStraightCutSeparates) {
  const std::vector<Box> pinwheel = {{{0, 0}, {1, 2}}, {{0, 2}, {2, 1}}, {{2, 1}, {1, 2}}, {{1, 0}, {2, 1}}};
  EXPECT_EQ(find_overlap(pinwheel), std::nullopt);
  EXPECT_EQ(find_hole({3, 3}, pinwheel), (Box{{1, 1}, {1, 1}}));
}

TEST(Coverage, FindsNoHoleInAnEmptyTensor) {
  EXPECT_EQ(find_hole({0, 8}, {}), std::nullopt);
}

}  // namespace
}  // namespace meshckpt::internal
