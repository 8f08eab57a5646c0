#include "storage/read/bulk_reader.hpp"

#include <fcntl.h>
#include <sys/fsuid.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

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
    const int direct = ::open(path.c_str(), O_RDONLY | O_DIRECT);
    if (direct < 0) MESHCKPT_MACHINE_LACKS("direct I/O under TMPDIR");
    ::posix_fadvise(direct, 0, 0, POSIX_FADV_DONTNEED);
    ::close(direct);
    if (cached_pages() > 0) MESHCKPT_MACHINE_LACKS("a file system under TMPDIR whose pages can leave the cache");
  }

  /// Asks the kernel, and not the code under test.
  [[nodiscard]] std::int64_t cached_pages() const {
    std::vector<unsigned char> pages(ceil_div(size, ::sysconf(_SC_PAGESIZE)));
    const int descriptor = ::open(path.c_str(), O_RDONLY);
    void* mapped = ::mmap(nullptr, size, PROT_NONE, MAP_SHARED, descriptor, 0);
    EXPECT_EQ(::mincore(mapped, size, pages.data()), 0);
    ::munmap(mapped, size);
    ::close(descriptor);
    return std::ranges::count_if(pages, [](unsigned char page) { return (page & 1U) != 0; });
  }

  const std::filesystem::path path = scratch() / "cold";
  const Bytes content = pattern(DType::uint8, {size}, Box::whole({size}));
  const HostBuffer memory{size + 8};
  BulkReader reader{true};
};

TEST_F(ColdFile, IsReadPastTheCacheAtAnyAlignmentUpToItsEnd) {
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
      EXPECT_EQ(cached_pages(), 0) << offset << " into " << shift;
    }
  }
}

TEST_F(ColdFile, OfAnotherUserIsReadPastTheCacheToo) {
  if (::geteuid() != 0) MESHCKPT_MACHINE_LACKS("root, to read as another user");
  std::filesystem::permissions(path, static_cast<std::filesystem::perms>(0644));
  const File file = File::open_to_read(path);
  constexpr uid_t nobody = 65534;
  ::setfsuid(nobody);
  const int user = ::setfsuid(nobody);
  reader.read(file, 0, {memory.data(), 2 * mib}, [](std::int64_t /*filled*/) {});
  ::setfsuid(0);
  if (user != nobody) MESHCKPT_MACHINE_LACKS("a second user");
  EXPECT_TRUE(same_bits(std::span(memory.data(), 2 * mib), std::span(content).first(2 * mib)));
  EXPECT_EQ(cached_pages(), 0);
}

TEST_F(ColdFile, CountsAsCachedOnceItIs) {
  const File file = File::open_to_read(path);
  EXPECT_FALSE(file.is_cached(mib));
  file.read(0, {memory.data(), 2 * mib});
  EXPECT_TRUE(file.is_cached(mib));
}

TEST_F(ColdFile, FillsTheCacheWithoutDirectIo) {
  BulkReader(false).read(File::open_to_read(path), 0, {memory.data(), 2 * mib}, [](std::int64_t /*filled*/) {});
  EXPECT_GE(cached_pages(), 2 * mib / ::sysconf(_SC_PAGESIZE));
}

TEST_F(ColdFile, ThatEndsEarlyIsCorrupt) {
  const File file = File::open_to_read(path);
  const auto read = [&] { reader.read(file, 8 * mib, {memory.data(), 2 * mib}, [](std::int64_t /*filled*/) {}); };
  EXPECT_TRUE(fails(ErrorCode::corrupt, read, {"truncated"}));
}

TEST(BuffersForDirectIo, StartOnAHugePageWhateverTheirSize) {
  for (const std::int64_t bytes : {2 * mib, 4 * mib + 4 * kib, 7 * mib - 1}) {
    const HostBuffer buffer(bytes);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % (2 * mib), 0U);
    EXPECT_EQ(buffer.size(), bytes);
    std::fill_n(buffer.data(), bytes, std::byte{1});
  }
}

}  // namespace
}  // namespace meshckpt::test
