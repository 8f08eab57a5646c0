#include "storage/sources/safetensors_format.hpp"

#include "harness/harness.hpp"
#include "storage/sources/safetensors_bytes.hpp"

namespace meshckpt::test {
namespace {

namespace st = internal::safetensors;

std::string header_with(const std::string& dtype, const std::string& shape, const std::string& offsets) {
  return R"({"w":{"dtype":)" + dtype + R"(,"shape":)" + shape + R"(,"data_offsets":)" + offsets + "}}";
}

::testing::AssertionResult header_refused(const std::string& json, std::int64_t data_bytes, std::string_view phrase) {
  return fails(ErrorCode::corrupt, [&] { (void)st::parse_header(json, data_bytes); }, {phrase});
}

::testing::AssertionResult index_refused(const std::string& json, std::string_view phrase) {
  return fails(ErrorCode::corrupt, [&] { (void)st::parse_index(json); }, {phrase});
}

TEST(SafetensorsHeader, ListsTensorsInTheOrderOfTheirBytes) {
  const st::Header header = st::parse_header(
      R"({"b":{"data_offsets":[3,15],"shape":[2,3],"dtype":"BF16","note":{"shape":"x"}},"__metadata__":{"format":"pt"},
          "none":{"dtype":"F32","shape":[0,8],"data_offsets":[3,3]},
          "a":{"dtype":"U8","shape":[3],"data_offsets":[0,3]},"s":{"dtype":"F64","shape":[],"data_offsets":[15,23]}}  )",
      23);
  ASSERT_EQ(header.entries.size(), 4U);
  EXPECT_EQ(header.attributes, (Attributes{{"format", "pt"}}));
  EXPECT_EQ(header.entries[0].info.name, "a");
  EXPECT_EQ(header.entries[1].info.shape, (Shape{0, 8}));
  EXPECT_EQ(header.entries[2].info.dtype, DType::bfloat16);
  EXPECT_EQ(header.entries[2].info.dtype_name, "bfloat16");
  EXPECT_EQ(header.entries[2].offset, 3);
  EXPECT_EQ(header.entries[3].info.bytes(), 8);
}

TEST(SafetensorsHeader, MayBeEmptyOrPaddedOrHaveNullMetadata) {
  for (const std::string& json :
       {std::string("{}"), std::string("{} \n\0\0", 6), std::string(R"({"__metadata__":null})")}) {
    EXPECT_TRUE(st::parse_header(json, 0).entries.empty());
  }
}

TEST(SafetensorsHeader, NamesEveryDtypeButComplex128) {
  EXPECT_EQ(st::dtype_name(DType::float8_e4m3fn), "F8_E4M3");
  for (const DType dtype : all_dtypes()) {
    const auto name = st::dtype_name(dtype);
    ASSERT_EQ(name.has_value(), dtype != DType::complex128);
    if (!name) continue;
    const auto bytes = static_cast<std::int64_t>(size_of(dtype));
    const std::string json = header_with('"' + std::string(*name) + '"', "[]", internal::format_shape({0, bytes}));
    EXPECT_EQ(st::parse_header(json, bytes).entries.at(0).info.dtype, dtype);
  }
}

TEST(SafetensorsHeader, ListsAnUnknownDtypeWithItsTrueSize) {
  const TensorInfo wide = st::parse_header(header_with(R"("F128")", "[2]", "[0,32]"), 32).entries.at(0).info;
  EXPECT_EQ(wide.dtype, std::nullopt);
  EXPECT_EQ(wide.dtype_name, "F128");
  EXPECT_EQ(wide.element_bytes, 16);
  const TensorInfo narrow = st::parse_header(header_with(R"("F6_E2M3")", "[3,8]", "[0,18]"), 18).entries.at(0).info;
  EXPECT_EQ(narrow.dtype, std::nullopt);
  EXPECT_EQ(narrow.shape, (Shape{3, 6}));
}

TEST(SafetensorsHeader, CountsPackedNumbersInPairs) {
  const TensorInfo packed = st::parse_header(header_with(R"("F4")", "[3,8]", "[0,12]"), 12).entries.at(0).info;
  EXPECT_EQ(packed.dtype, DType::float4_e2m1fn_x2);
  EXPECT_EQ(st::header_shape(DType::float4_e2m1fn_x2, packed.shape), (Shape{3, 8}));
  EXPECT_EQ(packed.shape, (Shape{3, 4}));
  EXPECT_EQ(packed.bytes(), 12);
  EXPECT_TRUE(header_refused(header_with(R"("F4")", "[]", "[0,0]"), 0, "does not fit"));
}

TEST(SafetensorsHeader, RefusesMalformedEntries) {
  const std::string u8 = R"("U8")";
  EXPECT_TRUE(header_refused("[]", 0, "not a JSON object"));
  EXPECT_TRUE(header_refused("", 0, "not valid JSON"));
  EXPECT_TRUE(header_refused(std::string("{}\0x", 4), 0, "not valid JSON"));
  EXPECT_TRUE(header_refused("{\"\xff\":1}", 0, "not valid JSON"));
  EXPECT_TRUE(header_refused(R"({"w":3})", 0, "not described by a JSON object"));
  EXPECT_TRUE(header_refused(R"({"w":{"dtype":"U8"}})", 0, "lacks"));
  EXPECT_TRUE(header_refused(R"({"__metadata__":{"step":3}})", 0, "map of strings"));
  EXPECT_TRUE(header_refused(header_with("7", "[1]", "[0,1]"), 1, "dtype"));
  for (const char* shape : {"1", "[-1]", "[1.0]", "[[1]]", R"({"a":1})", R"(["1"])", "[9223372036854775808]"}) {
    EXPECT_TRUE(header_refused(header_with(u8, shape, "[0,1]"), 1, "whole numbers")) << shape;
  }
  for (const char* offsets : {"[1,0]", "[0]", "[0,1,1]"}) {
    EXPECT_TRUE(header_refused(header_with(u8, "[1]", offsets), 1, "not a range")) << offsets;
  }
  EXPECT_TRUE(header_refused(header_with(u8, "[4294967296,4294967296]", "[0,0]"), 0, "impossible shape"));
  EXPECT_TRUE(header_refused(header_with(u8, internal::format_shape(Shape(33, 1)), "[0,1]"), 1, "over 32"));
  EXPECT_TRUE(header_refused(header_with(R"("F32")", "[3]", "[0,8]"), 8, "does not fit its 8 bytes"));
}

TEST(SafetensorsHeader, RefusesDataThatIsNotFilledExactly) {
  const std::string u8 = R"("U8")";
  EXPECT_TRUE(header_refused(header_with(u8, "[4]", "[2,6]"), 6, "hole of 2 bytes"));
  EXPECT_TRUE(header_refused(header_with(u8, "[4]", "[0,4]"), 3, "cut-off download"));
  EXPECT_TRUE(header_refused(header_with(u8, "[4]", "[0,4]"), 5, "stray bytes"));
  EXPECT_TRUE(header_refused(R"({"a":{"dtype":"U8","shape":[4],"data_offsets":[0,4]},
                                 "b":{"dtype":"U8","shape":[4],"data_offsets":[2,6]}})",
                             6, "overlaps"));
}

TEST(SafetensorsHeader, RefusesRepeatedKeysAndDeepNesting) {
  const std::string entry = R"({"dtype":"U8","shape":[0],"data_offsets":[0,0]})";
  EXPECT_TRUE(header_refused(R"({"w":)" + entry + R"(,"\u0077":)" + entry + "}", 0, "twice"));
  EXPECT_TRUE(header_refused(R"({"w":{"dtype":"U8","dtype":"I8"}})", 0, "twice"));
  EXPECT_TRUE(header_refused(R"({"w":{"extra":)" + std::string(1'000'000, '['), 0, "nested"));
  EXPECT_TRUE(index_refused(R"({"weight_map":{"w":"a","w":"b"}})", "twice"));
  EXPECT_TRUE(index_refused(std::string(1'000'000, '['), "nested"));
}

TEST(SafetensorsHeader, ChecksItsLengthBeforeItIsRead) {
  const auto refused = [](const std::string& start, std::int64_t file_bytes, std::string_view phrase) {
    return fails(ErrorCode::corrupt, [&] { (void)st::parse_header_length(start, file_bytes); }, {phrase});
  };
  EXPECT_EQ(st::parse_header_length(bytes_of<std::uint64_t>({300}), 308), 300);
  EXPECT_TRUE(refused(bytes_of<std::uint64_t>({300}), 307, "cut-off download"));
  EXPECT_TRUE(refused("abc", 3, "cut-off download"));
  EXPECT_TRUE(refused(bytes_of<std::uint64_t>({100'000'001}), std::int64_t{1} << 40, "the limit"));
  EXPECT_TRUE(refused(bytes_of<std::int64_t>({-1}), 100, "the limit"));
}

TEST(SafetensorsIndex, TakesAByteOrderMarkAndCrlf) {
  const auto files = st::parse_index(
      "\xEF\xBB\xBF{\r\n\"metadata\":{\"total_size\":1.5},\r\n"
      R"("weight_map":{"a":"./one..st","b":"sub/two"}})"
      "\r\n");
  EXPECT_EQ(files, (std::map<std::string, std::string>{{"a", "one..st"}, {"b", "sub/two"}}));
}

TEST(SafetensorsIndex, NeverLeadsOutsideItsFolder) {
  for (const std::string path : {"../w", "/w", "sub/../../w", "link/../w", ".."}) {
    EXPECT_TRUE(index_refused(R"({"weight_map":{"w":")" + path + R"("}})", "outside its folder")) << path;
  }
  for (const std::string file : {R"("")", "3", R"("a\u0000b")", R"({"x":"y"})"}) {
    EXPECT_TRUE(index_refused(R"({"weight_map":{"w":)" + file + "}}", "no file name")) << file;
  }
  EXPECT_TRUE(index_refused(R"({"weight_map":["a"]})", "weight_map"));
  EXPECT_TRUE(index_refused(R"({"model_type":"gpt2"})", "weight_map"));
}

}  // namespace
}  // namespace meshckpt::test
