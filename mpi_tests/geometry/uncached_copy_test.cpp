#include "geometry/view.hpp"
#include "harness/harness.hpp"

namespace meshckpt::test {
namespace {

TEST(UncachedCopy, GivesTheSameBytesAsAnOrdinaryOneAtEveryAlignment) {
  using internal::View;
  Bytes source = pattern(DType::uint8, {4000}, Box::whole({4000}));
  for (std::int64_t shift = 0; shift < 70; ++shift) {
    const Shape shape = {3, 1024 + shift};
    const View from{source.data() + 1, DType::uint8, shape, {1200, 1}};
    Bytes expected(4000, poison_byte);
    Bytes actual = expected;
    copy_elements(from, View{expected.data() + shift, DType::uint8, shape, {1111, 1}});
    copy_elements(from, View{actual.data() + shift, DType::uint8, shape, {1111, 1}}, internal::NextRead::later);
    EXPECT_TRUE(same_bits(actual, expected)) << shift;
  }
}

}  // namespace
}  // namespace meshckpt::test
