#include <array>
#include <limits>

#include "engine/engine_test.hpp"

namespace meshckpt::test {
namespace {

using GridCodes = EngineTest;

TEST_F(GridCodes, AnotherSplitThanTheLayoutsIsAnError) {
  const std::int64_t rows = 4 * ranks() + 1;
  std::vector<double> field(rows * 3);
  const Tensor rounded_down = Tensor::from_local(field.data(), {4, 3}, {rows, 3}, Layout::parse("x"));
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { save(path, state_of(rounded_down)); },
                               {"w", "the local shape is [4,3]", "Tensor::pieces"}));
  EXPECT_FALSE(std::filesystem::exists(path));
}

TEST_F(GridCodes, StridesLeaveTheHaloOut) {
  const Shape shape = {11, 5};
  const Layout rows = Layout::parse("x");
  const Box box = mesh.local_box(shape, rows);
  std::vector<int> padded((box.shape[0] + 2) * 7, -1);
  for (int i = 0; i < box.size(); ++i) padded[(i / 5 + 1) * 7 + i % 5 + 1] = static_cast<int>(box.start[0]) * 5 + i;
  save(path, state_of(Tensor::from_local(&padded[8], box.shape, shape, rows, {7, 1})));

  std::vector<int> whole(55);
  std::vector<int> expected(55);
  std::iota(expected.begin(), expected.end(), 0);
  restore(path, state_of(Tensor::from_local(whole, shape, shape, {})));
  EXPECT_EQ(whole, expected);
}

template <class T>
class Numbers : public EngineTest {};
using NumberTypes = ::testing::Types<signed char, unsigned char, short, unsigned short, int, unsigned, long,
                                     unsigned long, long long, unsigned long long, float, double, bool>;
TYPED_TEST_SUITE(Numbers, NumberTypes, );

TYPED_TEST(Numbers, KeepTheirExtremes) {
  const TypeParam least = std::numeric_limits<TypeParam>::lowest();
  const TypeParam most = std::numeric_limits<TypeParam>::max();
  save(this->path, State(this->mesh).add("least", &least).add("most", &most));
  std::array<TypeParam, 3> found = {1, 0, 1};
  restore(this->path, State(this->mesh).add("least", &found[0]).add("most", &found[1]));
  EXPECT_EQ(found, (std::array<TypeParam, 3>{least, most, 1}));
}

TEST_F(GridCodes, ANumberTakesOnlyWhatItHoldsExactly) {
  const std::int64_t large = std::int64_t{1} << 40;
  const int negative = -1;
  const double tenth = 0.1;
  const double half = 0.5;
  save(path, State(mesh).add("large", &large).add("negative", &negative).add("tenth", &tenth).add("half", &half));
  const auto restore_into = [&](const char* name, auto* variable) {
    restore(path, State(mesh).add(name, variable), validating(contains_state));
  };
  int small = 7;
  unsigned positive = 7;
  float coarse = 7;
  EXPECT_TRUE(fails_everywhere(ErrorCode::mismatch, [&] { restore_into("large", &small); }, {"int32 cannot hold"}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::mismatch, [&] { restore_into("negative", &positive); }, {"stored -1"}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::mismatch, [&] { restore_into("tenth", &coarse); }, {"float cannot hold"}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::mismatch, [&] { restore_into("half", &small); }, {"state has int32"}));
  EXPECT_TRUE(fails_everywhere(ErrorCode::invalid_argument, [&] { restore_into("negative", &negative); }, {"const"}));
  EXPECT_TRUE(small == 7 && positive == 7 && coarse == 7);
  restore_into("half", &coarse);
  EXPECT_EQ(coarse, 0.5F);
}

}  // namespace
}  // namespace meshckpt::test
