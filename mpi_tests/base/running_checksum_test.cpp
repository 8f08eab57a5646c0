#include "base/running_checksum.hpp"

#include <gtest/gtest.h>

#include "base/hash.hpp"
#include "base/wire.hpp"

namespace meshckpt::internal {
namespace {

TEST(RunningChecksum, EqualsThatOfTheWholeWhereverItIsCutAndSentOn) {
  std::vector<std::byte> bytes(5000);
  for (std::size_t at = 0; at < bytes.size(); ++at) bytes[at] = static_cast<std::byte>(at * at / 7);
  EXPECT_EQ(RunningChecksum().value(), checksum(""));
  for (const std::size_t piece : {1, 16, 63, 240, 256, 1024, 4096}) {
    RunningChecksum sum;
    for (std::size_t done = 0; done + piece <= bytes.size(); done += piece) {
      sum = wire::decode<RunningChecksum>(wire::encode(sum));
      sum.add(std::span(bytes).subspan(done, piece));
      ASSERT_EQ(sum.value(), checksum(std::span(bytes).first(done + piece))) << piece << " " << done;
    }
  }
}

}  // namespace
}  // namespace meshckpt::internal
