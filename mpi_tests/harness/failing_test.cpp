// Tests that fail on purpose, to show what the harness does with a failure on one rank.

#include "harness/harness.hpp"

namespace meshckpt::test {
namespace {

TEST(OnPurpose, OneRankFails) {
  EXPECT_NE(rank(), 2) << "seen by rank two alone";
}

TEST(OnPurpose, OneRankLeavesTheOthersWaiting) {
  ASSERT_NE(rank(), 2) << "seen by rank two alone";
  barrier();
}

TEST(Skipping, ForWhatTheMachineLacks) {
  MESHCKPT_MACHINE_LACKS("a tape drive");
}

}  // namespace
}  // namespace meshckpt::test
