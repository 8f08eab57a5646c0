#include "storage/format/format.hpp"

#include <cmath>
#include <limits>

#include "base/hash.hpp"
#include "harness/harness.hpp"
#include "storage/format/checksum_table.hpp"
#include "storage/format/documents.hpp"

namespace meshckpt::test {
namespace {

using namespace internal;

TEST(Format, TheChecksumIsXxh3) {
  EXPECT_EQ(checksum(""), 0x2D06800538D394C2U);
}

TEST(Format, EscapesJustTheNamesThatHdf5CannotHold) {
  const std::vector<std::string_view> names = {"%a", "..", "/x", "a", "a//b", "a/b", "b%", "b.c", "é/ü"};
  const std::vector<std::string> expected = {"/state/%%25a", "/state/%..",       "/state/%%2Fx",
                                             "/state/%a",    "/state/%a%2F%2Fb", "/state/a/b",
                                             "/state/b%",    "/state/b.c",       "/state/é/ü"};
  EXPECT_EQ(format::dataset_paths(names), expected);
}

TEST(Format, KnowsItsOwnFileNames) {
  for (const std::size_t file : {0, 1, 12345}) EXPECT_TRUE(format::is_file_name(format::file_name(file)));
  for (const char* name : {"part-.h5", "part-01.h5.bak", "part-1", "config.json"})
    EXPECT_FALSE(format::is_file_name(name));
}

TEST(ChecksumTable, JoinsSegmentsAcrossPaddingAndNeedsEveryBlockOnce) {
  std::vector<std::uint64_t> table = make_checksum_segment(std::vector<BlockChecksum>{{2, 22}, {0, 0}});
  table.resize(512);
  for (const std::uint64_t word : make_checksum_segment(std::vector<BlockChecksum>{{1, 11}})) table.push_back(word);
  EXPECT_EQ(parse_checksum_table(table, 3), (std::vector<std::uint64_t>{0, 11, 22}));
  EXPECT_TRUE(fails(ErrorCode::corrupt, [&] { (void)parse_checksum_table(table, 4); }));
  EXPECT_TRUE(fails(ErrorCode::corrupt, [&] { (void)parse_checksum_table(table, 2); }));
  table[2] ^= 1;
  EXPECT_TRUE(fails(ErrorCode::corrupt, [&] { (void)parse_checksum_table(table, 3); }));
}

TEST(Manifest, KeepsMetricsThatJsonHasNoNumberFor) {
  constexpr double infinity = std::numeric_limits<double>::infinity();
  Manifest manifest;
  manifest.metadata.ranks = 1;
  manifest.metadata.metrics = {{"low", -infinity}, {"nan", std::nan("")}, {"third", 1.0 / 3}};
  const Metrics metrics = parse_manifest(unseal(seal(write_manifest(manifest)))).metadata.metrics;
  EXPECT_EQ(metrics.at("low"), -infinity);
  EXPECT_TRUE(std::isnan(metrics.at("nan")));
  EXPECT_EQ(metrics.at("third"), 1.0 / 3);
}

TEST(Manifest, KeepsEveryFieldOfItsBlobs) {
  Manifest manifest;
  manifest.metadata.ranks = 2;
  manifest.blobs = {{"a \"b\"\\\n{é}", BlobKind::value, 0, 0, 1, 0},
                    {"blobs", BlobKind::feed, std::numeric_limits<std::int64_t>::min(), 1, 0, ~std::uint64_t{0}},
                    {"blobs", BlobKind::feed, 7, std::int64_t{1} << 60, 3, 0xab},
                    {"rng", BlobKind::per_rank, 1, 4, 5, 6}};
  const std::vector<StoredBlob> parsed = parse_manifest(write_manifest(manifest)).blobs;
  ASSERT_EQ(parsed.size(), manifest.blobs.size());
  for (std::size_t i = 0; i < parsed.size(); ++i) {
    EXPECT_TRUE(StoredBlob::fields(parsed[i]) == StoredBlob::fields(manifest.blobs[i])) << i;
  }
}

TEST(Manifest, SkipsKeysThatThisReleaseDoesNotKnowAndRefusesBlobsThatAreNoRecords) {
  const auto with_blobs = [](const std::string& blobs) {
    return R"({"later": {"blobs": [1]}, "blobs": )" + blobs + R"(, "part_bytes": [8, 9], "step": null, "time_ns": 0,
        "ranks": 1, "metrics": {"blobs": 1.5}, "attributes": {}})";
  };
  const std::string record = R"({"name": "a", "later": [{"key": 5}, []], "kind": "value", "key": 0, "offset": 2,
      "bytes": 3, "checksum": "00000000000000ff"})";
  const Manifest manifest = parse_manifest(with_blobs("[" + record + "]"));
  ASSERT_EQ(manifest.blobs.size(), 1U);
  EXPECT_EQ(manifest.blobs[0].checksum, 255U);
  EXPECT_EQ(manifest.part_bytes, (std::vector<std::int64_t>{8, 9}));
  EXPECT_EQ(manifest.metadata.metrics.at("blobs"), 1.5);

  const std::vector<std::string> unsound = {
      "null", "[1]", "[[]]", "[{}]", "[" + record, R"({"a": )" + record + "}", "[" + record + "," + record + "]"};
  for (const std::string& blobs : unsound) {
    EXPECT_TRUE(fails(ErrorCode::corrupt, [&] { (void)parse_manifest(with_blobs(blobs)); })) << blobs;
  }
}

TEST(Index, ListsADtypeAndSkipsKeysThatThisReleaseDoesNotKnow) {
  const Index index = parse_index(R"({"block_bytes": 64, "later": 1, "datasets": {}, "annotations": {},
      "types": [{"dtype": "posit16", "element_bytes": 2, "shape": [33], "later": []}],
      "tensors": {"name": ["w"], "type": [0], "file": [0], "offset": [4096], "later": []}})");
  ASSERT_EQ(index.tensors.size(), 1U);
  EXPECT_EQ(index.tensors[0].info.dtype_name, "posit16");
  EXPECT_FALSE(index.tensors[0].info.dtype);
  EXPECT_EQ(index.block_count, 2);
}

TEST(Index, RefusesColumnsThatDoNotFitTogether) {
  const std::string sound = R"({"block_bytes": 64, "datasets": {"b": "/state/%b"}, "annotations": {"a": {"k": "v"}},
      "types": [{"dtype": "int8", "element_bytes": 1, "shape": [3]}],
      "tensors": {"name": ["a", "b"], "type": [0, 0], "file": [0, 1], "offset": [4096, 4099]}})";
  const Index index = parse_index(sound);
  EXPECT_EQ(index.tensors.at(0).dataset_path(), "/state/a");
  EXPECT_EQ(index.tensors.at(1).dataset_path(), "/state/%b");

  const auto is_refused = [&](const std::string& part, const std::string& replacement, const std::string& phrase) {
    const std::string text = std::string(sound).replace(sound.find(part), part.size(), replacement);
    return fails(ErrorCode::corrupt, [&] { (void)parse_index(text); }, {phrase});
  };
  for (const char* column : {"[0, 0]", "[0, 1]", "[4096, 4099]"}) EXPECT_TRUE(is_refused(column, "[0]", "length"));
  EXPECT_TRUE(is_refused("[0, 0]", "[0, 1]", "out of range"));
  EXPECT_TRUE(is_refused(R"(["a", "b"])", R"(["b", "a"])", "not sorted"));
  EXPECT_TRUE(is_refused(R"({"b":)", R"({"c":)", "does not list"));
  EXPECT_TRUE(is_refused(R"({"a":)", R"({"aa":)", "does not list"));
  EXPECT_TRUE(is_refused("int8", std::string(65, 'x'), "too long"));
}

TEST(ChecksumTable, IsReadInBoundedPiecesWhateverItsPadding) {
  constexpr std::int64_t writers = 1000;
  std::vector<std::uint64_t> table;
  std::vector<std::uint64_t> expected;
  for (std::int64_t writer = 0; writer < writers; ++writer) {
    const std::vector<BlockChecksum> own = {{writer, expected.emplace_back(7 * writer + 1)}};
    for (const std::uint64_t word : make_checksum_segment(own)) table.push_back(word);
    table.resize(table.size() + 1019);  // so that one segment lies across the end of a piece
  }
  table.insert(table.begin(), 126, 0);
  const auto read = [&](std::int64_t first, std::span<std::uint64_t> out) {
    EXPECT_LE(out.size_bytes(), 1U << 20);
    std::copy_n(table.begin() + first, out.size(), out.begin());
  };
  EXPECT_EQ(parse_checksum_table(std::ssize(table), read, writers), expected);
}

}  // namespace
}  // namespace meshckpt::test
