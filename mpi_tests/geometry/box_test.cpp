#include <limits>

#include "geometry/mesh_shape.hpp"
#include "geometry/shape.hpp"
#include "harness/harness.hpp"

namespace meshckpt::internal {
namespace {

constexpr std::int64_t most = std::numeric_limits<std::int64_t>::max();

TEST(Slice, NamesEachRanksShard) {
  const MeshShape mesh({{"x", 2}}, 2);
  EXPECT_EQ(to_string(Slice{{2, 4}, mesh.local_box({2, 4}, Layout::parse("x"), 0)}), "2 4 0,1:-");
  EXPECT_EQ(to_string(Slice{{2, 4}, mesh.local_box({2, 4}, Layout::parse("x"), 1)}), "2 4 1,1:-");
}

TEST(Slice, ReadsBackWhatItPrints) {
  for (const char* text : {"", "7 -", "6 6,0", "0 8 -:2,3", "56 8 14,14:-"})
    EXPECT_EQ(to_string(Slice::parse(text)), text);
  EXPECT_EQ(Slice::parse("56 8 14,14:0,8").box, (Box{{14, 0}, {14, 8}}));
  EXPECT_EQ(Slice::parse("", {3, 5}).box, Box::whole({3, 5}));
}

TEST(Slice, RefusesMalformedTextAndWhatLiesOutside) {
  for (const char* text : {"-:-:1,3:4:5", "9 9 9 9 9 -:-:1,3:4:5", "-:-1,3", "9 9 -:-1,3", "4", "4 4 -", "4 -:-",
                           "4 3,2", "4 5,0", "4 1,2,3", "4 1,", "4 +1,2", "4 1,x", "-4 -", "4 19223372036854775808,1",
                           "9223372036854775807 9223372036854775807,9223372036854775807"}) {
    EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [&] { (void)Slice::parse(text); }, {text}));
  }
}

TEST(Box, IntersectsDimensionByDimension) {
  const auto box = [](const std::string& text) { return Slice::parse(text).box; };
  EXPECT_EQ(intersect(box("20 20 20 20 1,5:2,6:3,7:5,10"), box("20 20 20 20 1,2:3,4:9,10:12,1")),
            box("20 20 20 20 1,2:3,4:9,1:12,1"));
  EXPECT_EQ(intersect(box("20 20 20 1,2:3,1:5,6"), box("20 20 20 1,3:4,5:1,6")), std::nullopt);
  EXPECT_EQ(intersect(Box{}, Box{}), Box{});
  EXPECT_EQ(intersect(Box{{2}, {most}}, Box{{0}, {5}}), (Box{{2}, {3}}));
  EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [] { (void)intersect(Box::whole({1}), Box::whole({1, 1})); }));
}

TEST(Box, CountsElementsWithoutOverflow) {
  EXPECT_EQ(Box{}.size(), 1);
  EXPECT_EQ(Box::whole({most, most, 0}).size(), 0);
  EXPECT_EQ(Box::whole({1 << 20, 1 << 20}).size(), std::int64_t{1} << 40);
  EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [] { (void)Box::whole({most, 2}).size(); }));
}

TEST(Shape, RefusesWhatNoFileCanHold) {
  check_shape({max_tensor_bytes / 4}, 4);
  check_shape(Shape(32, 1), 1);
  for (const Shape& shape : {Shape{-1}, Shape(33, 1), Shape{max_tensor_bytes / 4 + 1}, Shape{0, most, most}}) {
    EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [&] { check_shape(shape, 4); })) << format_shape(shape);
  }
}

TEST(Shape, RefusesBoxesOutsideIt) {
  check_box({{4}, {0}}, {4});
  for (const Box& box : {Box{{-1}, {1}}, Box{{2}, {-1}}, Box{{1}, {4}}, Box{{most}, {most}}, Box{{}, {4}}, Box{}}) {
    EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [&] { check_box(box, {4}); })) << to_string(box);
  }
}

TEST(FlatRange, BecomesAFewBoxesWithItsElementsInOrder) {
  for (const Shape& shape : {Shape{}, Shape{5}, Shape{3, 1, 4}, Shape{2, 3, 2, 3}, Shape{0, 3}}) {
    const Bytes all = test::pattern(DType::uint32, shape, Box::whole(shape));
    for (std::int64_t begin = 0; begin <= element_count(shape); ++begin) {
      for (std::int64_t end = begin; end <= element_count(shape); ++end) {
        const std::vector<Box> boxes = boxes_of_flat_range(shape, begin, end);
        Bytes joined;
        for (const Box& box : boxes) {
          check_box(box, shape);
          const Bytes part = test::pattern(DType::uint32, shape, box);
          joined.insert(joined.end(), part.begin(), part.end());
        }
        ASSERT_LE(boxes.size(), std::max<std::size_t>(2 * shape.size(), 2) - 1);
        ASSERT_TRUE(test::same_bits(joined, std::span(all).subspan(4 * begin, 4 * (end - begin))));
      }
    }
  }
}

TEST(DType, HasNumPysNamesAndWidths) {
  std::string table;
  for (const DType dtype : test::all_dtypes()) {
    EXPECT_EQ(parse_dtype(to_string(dtype)), dtype);
    EXPECT_EQ(is_floating(dtype), to_string(dtype).find("float") != std::string_view::npos);
    table += std::string(to_string(dtype)) + ":" + std::to_string(size_of(dtype)) + " ";
  }
  EXPECT_EQ(table,
            "bool:1 int8:1 int16:2 int32:4 int64:8 uint8:1 uint16:2 uint32:4 uint64:8 float16:2 bfloat16:2 float32:4 "
            "float64:8 float8_e4m3fn:1 float8_e5m2:1 float8_e4m3fnuz:1 float8_e5m2fnuz:1 float8_e8m0fnu:1 complex64:8 "
            "complex128:16 ");
  EXPECT_EQ(parse_dtype("float128"), std::nullopt);
}

}  // namespace
}  // namespace meshckpt::internal
