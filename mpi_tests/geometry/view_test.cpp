#include "geometry/view.hpp"

#include <sys/mman.h>

#include <cstring>
#include <numeric>

#include "geometry/cast.hpp"
#include "geometry/shape.hpp"
#include "harness/harness.hpp"
#include "random_numbers.hpp"

namespace meshckpt::internal {
namespace {

/// Memory whose dimensions are shuffled, padded and reversed at random.
struct RandomArray {
  RandomArray(test::RandomNumbers& random, DType dtype, const Shape& shape) : view(View::dense(nullptr, dtype, shape)) {
    std::vector<std::size_t> order(shape.size());
    std::iota(order.rbegin(), order.rend(), 0);
    if (!order.empty() && random.between(0, 1) == 0)
      std::swap(order[0], order[random.between(0, std::ssize(order) - 1)]);
    std::int64_t span = std::int64_t(size_of(dtype)) * (random.between(0, 5) == 0 ? 2 : 1);
    std::int64_t origin = 1;
    for (const std::size_t d : order) {
      const bool reversed = shape[d] > 0 && random.between(0, 5) == 0;
      view.strides[d] = reversed ? -span : span;
      origin += reversed ? span * (shape[d] - 1) : 0;
      span *= std::max<std::int64_t>(shape[d], 1) + (random.between(0, 3) == 0 ? 1 : 0);
    }
    memory = test::pattern(DType::uint8, {span + 1}, Box::whole({span + 1}), random.between(0, 1000));
    view.data = memory.data() + origin;
  }

  [[nodiscard]] std::int64_t offset_of(std::int64_t element) const {
    std::int64_t offset = view.data - memory.data();
    for (std::size_t d = view.shape.size(); d-- > 0; element /= view.shape[d]) {
      offset += element % view.shape[d] * view.strides[d];
    }
    return offset;
  }

  View view;
  Bytes memory;
};

TEST(View, CopiesCastsAndZeroesLikeALoopOverItsElements) {
  test::RandomNumbers random;
  const auto random_dtype = [&] { return test::all_dtypes()[random.between(0, 19)]; };
  for (int trial = 0; trial < 1500; ++trial) {
    Shape shape(random.between(0, 4));
    for (std::int64_t& extent : shape) extent = random.between(trial % 50 == 0 ? 0 : 1, 5);
    if (trial % 20 == 1) shape = {random.between(60, 140), random.between(1, 2), random.between(30, 70), trial % 3 + 1};
    const DType from_dtype = random_dtype();
    const DType other = random_dtype();
    const DType to_dtype = trial % 3 == 0 && can_cast(from_dtype, other) ? other : from_dtype;
    const RandomArray from(random, from_dtype, shape);
    const RandomArray to(random, to_dtype, shape);

    Bytes copied = to.memory;
    Bytes zeroed = to.memory;
    for (std::int64_t i = 0, count = element_count(shape); i < count; ++i) {
      cast_elements(&from.memory[from.offset_of(i)], from_dtype, &copied[to.offset_of(i)], to_dtype, 1);
      std::memset(&zeroed[to.offset_of(i)], 0, size_of(to_dtype));
    }
    copy_elements(from.view, to.view);
    ASSERT_TRUE(test::same_bits(to.memory, copied)) << "trial " << trial;
    zero_elements(to.view);
    ASSERT_TRUE(test::same_bits(to.memory, zeroed)) << "trial " << trial;
  }
}

TEST(View, RepeatsElementsAlongAStrideOfZero) {
  std::int32_t row[] = {1, 2};
  std::vector<std::int32_t> rows(6);
  copy_elements({reinterpret_cast<std::byte*>(row), DType::int32, {3, 2}, {0, 4}},
                View::dense(reinterpret_cast<std::byte*>(rows.data()), DType::int32, {3, 2}));
  EXPECT_EQ(rows, (std::vector{1, 2, 1, 2, 1, 2}));
}

TEST(View, ReachesPastTwoToThe32) {
  constexpr std::int64_t far = (std::int64_t{1} << 32) + 8;
  void* mapping = mmap(nullptr, far + 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(mapping, MAP_FAILED);
  Bytes four = {std::byte{1}, std::byte{2}, std::byte{3}, std::byte{4}};
  auto* data = static_cast<std::byte*>(mapping);
  copy_elements(View::dense(four.data(), DType::uint8, {2, 2}), {data, DType::uint8, {2, 2}, {1, far}});
  EXPECT_EQ(data[far + 1], std::byte{4});
  munmap(mapping, far + 8);
}

TEST(View, IsDenseWhateverTheStridesOfSingleIndices) {
  EXPECT_TRUE((View{nullptr, DType::float32, {2, 1, 3}, {12, 999, 4}}.is_dense()));
  EXPECT_FALSE((View{nullptr, DType::float32, {2, 3}, {16, 4}}.is_dense()));
  EXPECT_FALSE((View{nullptr, DType::float32, {2, 3}, {4, 8}}.is_dense()));
}

TEST(View, FindsThePartThatABoxCutsFromARegion) {
  Bytes memory(40);
  const Region every_third_row = {{1, 4}, {5, 2}, {3, 1}};
  const View view = View::dense(memory.data(), DType::float32, {5, 2});
  const View part = view.part(every_third_row, *intersect(every_third_row, {{5, 5}, {6, 9}}));
  EXPECT_EQ(part.data - memory.data(), 2 * 8 + 4);
  EXPECT_EQ(part.shape, (Shape{2, 1}));
  EXPECT_EQ(part.strides, view.strides);
}

}  // namespace
}  // namespace meshckpt::internal
