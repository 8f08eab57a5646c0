#include "base/wire.hpp"

#include "base/hash.hpp"
#include "harness/harness.hpp"

namespace meshckpt::internal {
namespace {

struct Parcel {
  std::string name;
  std::vector<std::int64_t> numbers;
  std::optional<double> weight;
  std::map<std::string, std::vector<std::string>> notes;

  bool operator==(const Parcel&) const = default;
  static auto fields(auto& s) { return std::tie(s.name, s.numbers, s.weight, s.notes); }
};

TEST(Wire, CarriesNestedStructs) {
  const std::vector<Parcel> parcels = {{}, {"a", {1, -2}, 0.5, {{"k", {"", "v"}}}}};
  EXPECT_TRUE(wire::decode<std::vector<Parcel>>(wire::encode(parcels)) == parcels);
}

TEST(Wire, RefusesAMessageThatIsCutShort) {
  wire::Message message = wire::encode(Parcel{"a", {1}, 0.5, {}});
  message.pop_back();
  EXPECT_TRUE(test::fails(ErrorCode::internal, [&] { (void)wire::decode<Parcel>(message); }));
}

TEST(Checksum, IsXxh3WithSeedZero) {
  EXPECT_EQ(checksum(std::string_view()), 0x2D06800538D394C2U);
  EXPECT_EQ(checksum(std::string_view("abc")), 0x78AF5F94892F3950U);
}

}  // namespace
}  // namespace meshckpt::internal
