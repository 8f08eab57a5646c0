#include "round_trips/round_trips.hpp"

namespace meshckpt::test {
namespace {

TEST(Property, AnyMeshRestoresWhatTheCollectiveWriterSaved) {
  EXPECT_TRUE(check_round_trips(Writer::collective, 60));
}

TEST(Property, AnyMeshRestoresWhatTheDirectWriterSaved) {
  EXPECT_TRUE(check_round_trips(Writer::direct, 60));
}

}  // namespace
}  // namespace meshckpt::test
