#include "round_trips/round_trips.hpp"

namespace meshckpt::test {
namespace {

TEST(LocalProperty, AnyMeshOnAnyHostsRestoresAndDrainsWhatTheHostsThatAreLeftHave) {
  EXPECT_TRUE(check_local_round_trips(60));
}

}  // namespace
}  // namespace meshckpt::test
