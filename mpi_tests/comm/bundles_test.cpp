#include "comm/bundles.hpp"

#include <algorithm>

#include "base/numbers.hpp"
#include "comm/mesh_context.hpp"
#include "harness/harness.hpp"

namespace meshckpt::test {
namespace {

using namespace internal;

TEST(Bundles, OfALargeJobAreFewAlignedAndApart) {
  const std::vector<std::int64_t> bytes(100'000, 96);
  const Bundles bundles = place_bundles(bytes, mib, true);
  EXPECT_LE(std::ranges::count_if(bundles.places, &BundlePlace::keeps), 10);
  std::vector<std::int64_t> offsets;
  for (const BundlePlace& place : bundles.places) {
    EXPECT_TRUE(!place.keeps || place.offset % mib == 0);
    offsets.push_back(place.offset);
  }
  std::ranges::sort(offsets);
  offsets.push_back(bundles.bytes);
  EXPECT_EQ(std::ranges::adjacent_find(offsets, [](auto a, auto b) { return b - a < 96; }), offsets.end());
}

TEST(Bundles, HaveEachRanksBytesWhereTheyWerePlaced) {
  const Mesh mesh = mesh_of(MPI_COMM_WORLD, {{"x", -1}});
  Channel& channel = MeshContext::of(mesh).channel();
  for (const std::int64_t each : {std::int64_t{10}, 150 * kib, 300 * kib}) {
    const wire::Message own(each + rank(), static_cast<std::byte>(rank() + 1));
    const BundlePlace place = channel.deal(place_bundles(channel.gather(std::ssize(own)), 4 * kib, true).places);
    const wire::Message bundle = channel.pass_up(own, place.keeps);
    EXPECT_EQ(bundle.empty(), !place.keeps);
    wire::Message file(ranks() * mib);
    std::ranges::copy(bundle, file.begin() + place.offset);
    channel.any({reinterpret_cast<std::uint8_t*>(file.data()), file.size()});
    EXPECT_TRUE(std::ranges::equal(std::span(file).subspan(place.offset, own.size()), own));
  }
  channel.agree("done");
}

}  // namespace
}  // namespace meshckpt::test
