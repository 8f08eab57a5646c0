#include "geometry/mesh_shape.hpp"

#include "harness/harness.hpp"

namespace meshckpt::internal {
namespace {

using Groups = std::vector<std::vector<int>>;

std::string boxes_by_rank(const MeshShape& mesh, const Shape& shape, const char* layout) {
  std::string text;
  for (int rank = 0; rank < mesh.ranks(); ++rank) text += to_string(mesh.local_box(shape, Layout::parse(layout), rank));
  return text;
}

::testing::AssertionResult mesh_is_refused(const std::vector<Axis>& axes, int ranks, std::string_view phrase) {
  return test::fails(ErrorCode::invalid_argument, [&] { (void)MeshShape(axes, ranks); }, {phrase});
}

TEST(MeshShape, NumbersRanksRowMajor) {
  const MeshShape mesh({{"x", 4}, {"batch", 8}}, 32);
  EXPECT_EQ(mesh.coordinates(10), (std::vector{1, 2}));
  EXPECT_EQ(mesh.coordinates(18), (std::vector{2, 2}));
  EXPECT_EQ(mesh.coordinates(31), (std::vector{3, 7}));
  EXPECT_EQ(MeshShape({{"a", 2}, {"b", 4}, {"c", 2}}, 16).strides(), (std::vector{8, 2, 1}));
  EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [&] { (void)mesh.coordinates(32); }));
}

TEST(MeshShape, GivesTheRanksThatAreLeftToTheOpenAxis) {
  EXPECT_EQ(format_axes(MeshShape({{"data", -1}, {"model", 2}}, 8).axes()), "data=4 x model=2");
}

TEST(MeshShape, RefusesAxesThatDoNotFit) {
  EXPECT_TRUE(mesh_is_refused({{"data", 2}, {"model", 2}}, 3, "data=2 x model=2 does not fit 3 ranks"));
  EXPECT_TRUE(mesh_is_refused({{"data", 2}}, 4, "does not fit"));
  EXPECT_TRUE(mesh_is_refused({{"data", -1}, {"model", 2}}, 3, "does not fit"));
  EXPECT_TRUE(mesh_is_refused({{"a", 65536}, {"b", 65536}, {"c", -1}}, 65536, "does not fit"));
  EXPECT_TRUE(mesh_is_refused({}, 2, "does not fit"));
  EXPECT_TRUE(mesh_is_refused({{"a", -1}, {"b", -1}}, 4, "more than one"));
  EXPECT_TRUE(mesh_is_refused({{"a", 0}}, 4, "size 0"));
  EXPECT_TRUE(mesh_is_refused({{"a", -2}, {"b", -2}}, 4, "size -2"));
  EXPECT_TRUE(mesh_is_refused({{"a", 2}, {"a", 2}}, 4, "twice"));
  for (const char* name : {"", "-", "unsharded", "a+b", "a,b", "a b", "a\n"}) {
    EXPECT_TRUE(mesh_is_refused({{name, 1}}, 1, "name")) << name;
  }
}

TEST(MeshShape, ReplicatesAlongAxesThatALayoutDoesNotName) {
  EXPECT_EQ(boxes_by_rank(MeshShape({{"x", 3}, {"y", 2}}, 6), {3, 2}, "x"),
            "[0:1, 0:2][0:1, 0:2][1:2, 0:2][1:2, 0:2][2:3, 0:2][2:3, 0:2]");
}

TEST(MeshShape, SplitsADimensionByItsAxesInTheOrderWritten) {
  const MeshShape mesh({{"data", 2}, {"model", 2}}, 4);
  EXPECT_EQ(boxes_by_rank(mesh, {10}, "data+model"), "[0:3][3:5][5:8][8:10]");
  EXPECT_EQ(boxes_by_rank(mesh, {10}, "model+data"), "[0:3][5:8][3:5][8:10]");
}

TEST(MeshShape, LeavesTheLastShardsShortOrEmpty) {
  const MeshShape mesh({{"x", 4}}, 4);
  EXPECT_EQ(boxes_by_rank(mesh, {6}, "x"), "[0:2][2:4][4:6][6:6]");
  EXPECT_EQ(boxes_by_rank(mesh, {5}, "x"), "[0:2][2:4][4:5][5:5]");
  EXPECT_EQ(boxes_by_rank(mesh, {0}, "x"), "[0:0][0:0][0:0][0:0]");
  EXPECT_EQ(boxes_by_rank(mesh, {}, "-"), "[][][][]");
}

TEST(MeshShape, RefusesALayoutThatDoesNotFit) {
  const MeshShape mesh({{"x", 2}}, 2);
  EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [&] { boxes_by_rank(mesh, {4}, "y"); }, {"\"y\"", "x=2"}));
  EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [&] { boxes_by_rank(mesh, {4}, "-, x"); }, {"more dimensions"}));
  EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [&] { boxes_by_rank(mesh, {-4}, "x"); }, {"negative"}));
}

TEST(MeshShape, GroupsTheRanksThatHoldOneCopy) {
  const MeshShape mesh({{"data", 4}, {"model", 2}}, 8);
  EXPECT_EQ(mesh.replica_groups(Layout::parse("-, model")), (Groups{{0, 1}, {2, 3}, {4, 5}, {6, 7}}));
  EXPECT_EQ(mesh.replica_groups(Layout::parse("data")), (Groups{{0, 2, 4, 6}, {1, 3, 5, 7}}));
  EXPECT_EQ(mesh.replica_groups(Layout::parse("model+data")).size(), 1U);
  EXPECT_EQ(mesh.replica_groups(Layout()).size(), 8U);
}

TEST(Layout, ReadsBothSpellings) {
  EXPECT_EQ(to_string(Layout::parse("x,unsharded,")), "x, -");
  EXPECT_EQ(to_string(Layout::parse(" data + model ,-")), "data+model, -");
  EXPECT_TRUE(Layout::parse("") == Layout());
}

TEST(Layout, RefusesMalformedText) {
  for (const char* text : {"x, x", "x+x", ",", "x,,y", "x+", "+x", "x+-", "data model"}) {
    EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [&] { (void)Layout::parse(text); }, {text}));
  }
}

}  // namespace
}  // namespace meshckpt::internal
