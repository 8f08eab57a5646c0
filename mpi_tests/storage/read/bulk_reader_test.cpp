#include "storage/read/bulk_reader.hpp"

#include "base/numbers.hpp"
#include "harness/harness.hpp"

namespace meshckpt::test {
namespace {

using namespace internal;

/// A file that is on the disk and not in the page cache.
class ColdFile : public ::testing::Test {
 protected:
  static constexpr std::int64_t size = 9 * mib + 123;

  void SetUp() override {
    File written = File::create(path);
    written.write(0, content);
    written.sync_and_close();
  }

  const std::filesystem::path path = scratch() / "cold";
  const Bytes content = pattern(DType::uint8, {size}, Box::whole({size}));
  const HostBuffer memory{size + 8};
  BulkReader reader{true};
};

TEST_F(ColdFile, IsReadRightAtAnyAlignmentUpToItsEnd) {
  const File file = File::open_to_read(path);
  for (const auto& [offset, bytes] : {std::pair{4 * kib, 2 * mib}, {7, 8 * mib}, {8 * mib - 1, mib + 124}, {0, size}}) {
    for (const int shift : {0, 8}) {
      const std::span<std::byte> out(memory.data() + shift, bytes);
      std::fill(out.begin(), out.end(), poison_byte);
      std::int64_t reported = 0;
      reader.read(file, offset, out, [&, from = offset](std::int64_t filled) {
        EXPECT_TRUE(same_bits(out.subspan(reported, filled - reported),
                              std::span(content).subspan(from + reported, filled - reported)));
        reported = filled;
      });
      EXPECT_EQ(reported, bytes);
      EXPECT_TRUE(same_bits(out, std::span(content).subspan(offset, bytes))) << offset << " into " << shift;
    }
  }
}

TEST_F(ColdFile, ThatEndsEarlyIsCorrupt) {
  const File file = File::open_to_read(path);
  const auto read = [&] { reader.read(file, 8 * mib, {memory.data(), 2 * mib}, [](std::int64_t /*filled*/) {}); };
  EXPECT_TRUE(fails(ErrorCode::corrupt, read, {"truncated"}));
}

}  // namespace
}  // namespace meshckpt::test
