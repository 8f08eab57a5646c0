#include "geometry/region.hpp"

#include <algorithm>

#include "geometry/shape.hpp"
#include "harness/harness.hpp"
#include "random_numbers.hpp"

namespace meshckpt::internal {
namespace {

Shape flat_indices(const Region& region, const Shape& shape) {
  Shape indices = {0};
  for (std::size_t d = 0; d < shape.size(); ++d) {
    Shape longer;
    for (const std::int64_t outer : indices) {
      for (int i = 0; i < region.count[d]; ++i)
        longer.push_back(outer * shape[d] + region.start[d] + i * region.step[d]);
    }
    indices = longer;
  }
  return indices;
}

Region random_region(test::RandomNumbers& random, const Shape& shape, int largest_step) {
  Region region;
  for (const std::int64_t extent : shape) {
    region.start.push_back(random.between(0, extent - 1));
    region.step.push_back(random.between(1, largest_step));
    const std::size_t d = region.count.size();
    region.count.push_back(random.between(1, (extent - 1 - region.start[d]) / region.step[d] + 1));
  }
  return region;
}

TEST(Region, AgreesWithAListOfItsElements) {
  test::RandomNumbers random;
  for (int trial = 0; trial < 2000; ++trial) {
    Shape shape(random.between(0, 3));
    for (std::int64_t& extent : shape) extent = random.between(1, 7);
    const Region region = random_region(random, shape, 3);
    const Shape indices = flat_indices(region, shape);
    ASSERT_EQ(first_flat_index(region, shape), indices.front());
    ASSERT_EQ(last_flat_index(region, shape), indices.back());
    for (std::int64_t flat = 0; flat <= element_count(shape); ++flat) {
      ASSERT_EQ(count_before(region, shape, flat),
                std::lower_bound(indices.begin(), indices.end(), flat) - indices.begin());
    }

    const Region window = random_region(random, shape, 1);
    const Shape inside = flat_indices(window, shape);
    Shape common;
    std::set_intersection(indices.begin(), indices.end(), inside.begin(), inside.end(), std::back_inserter(common));
    const std::optional<Region> cut = intersect(region, window.box());
    ASSERT_EQ(cut.has_value(), !common.empty());
    ASSERT_EQ(cut ? flat_indices(*cut, shape) : Shape{}, common);
  }
}

TEST(Region, CountsPastTwoToThe32) {
  const Shape shape = {1 << 20, 1 << 20};
  const Region right_half = Region::of({{0, 1 << 19}, {1 << 20, 1 << 19}});
  EXPECT_EQ(count_before(right_half, shape, std::int64_t{1} << 39), std::int64_t{1} << 38);
  EXPECT_EQ(last_flat_index(right_half, shape), (std::int64_t{1} << 40) - 1);
}

}  // namespace
}  // namespace meshckpt::internal
