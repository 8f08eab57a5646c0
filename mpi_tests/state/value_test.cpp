#include <bit>
#include <limits>

#include "harness/harness.hpp"

namespace meshckpt {
namespace {

Bytes from_hex(std::string digits) {
  std::erase(digits, ' ');
  Bytes bytes;
  for (std::size_t i = 0; i < digits.size(); i += 2) {
    bytes.push_back(static_cast<std::byte>(std::stoi(digits.substr(i, 2), nullptr, 16)));
  }
  return bytes;
}

Value every_kind() {
  return Value::map({{"best", std::numeric_limits<double>::infinity()},
                     {30, Value()},
                     {"30", Value::list({true, 1.0, -0.0, "it's\n", Value::tuple({})})},
                     {-1, Value::tuple({Value::integer("-340282366920938463463374607431768211456")})},
                     {"", from_hex("00 41 ff")}});
}

Value nested_lists(int depth) {
  Value value = 7;
  for (int i = 0; i < depth; ++i) value = Value::list({value});
  return value;
}

TEST(Value, HasTheEncodingThatTheFormatPromises) {
  const std::vector<std::pair<Value, const char*>> cases = {
      {Value(), "00"},
      {false, "01"},
      {true, "02"},
      {0, "03 0000000000000000"},
      {255, "03 0100000000000000 ff"},
      {Value::integer("18446744073709551616"), "03 0900000000000000 000000000000000001"},
      {std::numeric_limits<std::int64_t>::min(), "04 0800000000000000 0000000000000080"},
      {1.5, "05 000000000000f83f"},
      {"é", "06 0200000000000000 c3a9"},
      {from_hex("00"), "07 0100000000000000 00"},
      {Value::list({Value(), true}), "08 0200000000000000 00 02"},
      {Value::tuple({}), "09 0000000000000000"},
      {Value::map({{"a", -256}}), "0a 0100000000000000 06 0100000000000000 61 04 0200000000000000 0001"}};
  for (const auto& [value, digits] : cases) {
    EXPECT_TRUE(test::same_bits(value.encode(), from_hex(digits))) << digits;
    EXPECT_EQ(Value::decode(from_hex(digits)), value);
  }
}

TEST(Value, KeepsKindsOrderAndBits) {
  EXPECT_EQ(to_string(Value::decode(every_kind().encode())),
            R"({'best': inf, 30: None, '30': [True, 1.0, -0.0, 'it\'s\n', ()], )"
            R"(-1: (-340282366920938463463374607431768211456,), '': b'\x00A\xff'})");
  const std::uint64_t signalling_nan = 0xFFF0000000000123;
  const Value decoded = Value::decode(Value(std::bit_cast<double>(signalling_nan)).encode());
  EXPECT_EQ(std::bit_cast<std::uint64_t>(decoded.as_double()), signalling_nan);
  EXPECT_EQ(decoded, Value(std::bit_cast<double>(signalling_nan)));
  EXPECT_NE(Value(0.0), Value(-0.0));
  EXPECT_NE(Value(1), Value(true));
  EXPECT_NE(Value::list({}), Value::tuple({}));
  EXPECT_NE(Value::map({{1, 1}, {2, 2}}), Value::map({{2, 2}, {1, 1}}));
}

TEST(Value, HoldsIntegersOfAnySize) {
  for (std::string digits = "1"; digits.size() < 100; digits += digits.size() % 23 == 0 ? '9' : '0') {
    EXPECT_EQ(Value::integer(digits).as_decimal(), digits);
    EXPECT_EQ(Value::integer("-00" + digits).as_decimal(), "-" + digits);
  }
  EXPECT_EQ(Value::integer("-0"), Value(0));
  EXPECT_EQ(Value::integer("-9223372036854775808").as_int64(), std::numeric_limits<std::int64_t>::min());
  EXPECT_EQ(Value::integer("18446744073709551615").as_uint64(), std::numeric_limits<std::uint64_t>::max());
  for (const char* text : {"", "-", "+1", "1.0", "1e3", " 1", "--1"}) {
    EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [&] { (void)Value::integer(text); })) << text;
  }
}

TEST(Value, NeverConvertsSilently) {
  __extension__ using Wide = unsigned __int128;
  static_assert(!std::constructible_from<Value, Wide> && !std::constructible_from<Value, long double>);
  EXPECT_TRUE(test::fails(ErrorCode::mismatch, [] { (void)Value(1).as_double(); }, {"is an integer, not a real"}));
  EXPECT_TRUE(test::fails(ErrorCode::mismatch, [] { (void)Value().items(); }));
  EXPECT_TRUE(test::fails(ErrorCode::mismatch, [] { (void)Value(-1).as_uint64(); }));
  EXPECT_TRUE(test::fails(ErrorCode::mismatch, [] { (void)Value(std::uint64_t{1} << 63).as_int64(); }));
  EXPECT_TRUE(test::fails(ErrorCode::not_found, [] { (void)every_kind().at(31); }, {"31"}));
  EXPECT_EQ(every_kind().at("30").kind(), Value::Kind::list);
}

TEST(Value, RefusesWhatItCouldNotReadBack) {
  EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [] { (void)Value::map({{1.5, 1}}); }, {"key"}));
  EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [] { (void)Value::map({{"a", 1}, {"a", 2}}); }, {"twice"}));
  EXPECT_TRUE(test::fails(ErrorCode::invalid_argument, [] { nested_lists(129); }, {"128"}));
  EXPECT_EQ(Value::decode(nested_lists(128).encode()), nested_lists(128));
}

TEST(Value, RefusesHostileEncodings) {
  std::string deep;
  for (int i = 0; i < 20000; ++i) deep += "08 0100000000000000";
  for (const std::string& digits :
       std::vector<std::string>{"0b", "00 00", "04 0000000000000000", "03 0200000000000000 0100",
                                "06 ffffffffffffffff 61", "08 ffffffffffffff7f 00", "0a 0100000000000000 00 00",
                                "0a 0200000000000000 06 0000000000000000 00 06 0000000000000000 00", deep + "00"}) {
    EXPECT_TRUE(test::fails(ErrorCode::corrupt, [&] { (void)Value::decode(from_hex(digits)); }))
        << digits.substr(0, 80);
  }
}

TEST(Value, DecodesDamagedBytesOnlyToWhatTheyEncode) {
  const Bytes whole = every_kind().encode();
  for (std::size_t size = 0; size < whole.size(); ++size) {
    EXPECT_TRUE(test::fails(ErrorCode::corrupt, [&] { (void)Value::decode(std::span(whole).first(size)); }));
  }
  for (std::size_t bit = 0; bit < 8 * whole.size(); ++bit) {
    Bytes damaged = whole;
    damaged[bit / 8] ^= std::byte{1} << bit % 8;
    const auto error = test::error_of([&] { EXPECT_TRUE(test::same_bits(Value::decode(damaged).encode(), damaged)); });
    EXPECT_TRUE(!error || error->code() == ErrorCode::corrupt);
  }
}

}  // namespace
}  // namespace meshckpt
