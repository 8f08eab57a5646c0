#include "base/text.hpp"

#include <limits>

#include "harness/harness.hpp"

namespace meshckpt::internal {
namespace {

TEST(Text, AcceptsUtf8OfEveryLength) {
  for (const char* text : {"", "plain", "\xC2\x80", "é", "重み", "\xED\x9F\xBF", "🙂", "\xF4\x8F\xBF\xBF"}) {
    EXPECT_TRUE(is_utf8(text)) << printable(text);
  }
  EXPECT_TRUE(is_utf8(std::string(1, '\0')));
}

TEST(Text, RefusesOverlongFormsSurrogatesAndCutCharacters) {
  for (const char* text : {"\x80", "\xC0\xAF", "\xC1\xBF", "\xE0\x9F\xBF", "\xF0\x8F\xBF\xBF", "\xED\xA0\x80",
                           "\xF4\x90\x80\x80", "\xF8\x88\x80\x80\x80", "\xE9", "a\xE2\x82", "\xE2\x28\xA1", "\xFF"}) {
    EXPECT_FALSE(is_utf8(text)) << printable(text);
  }
}

TEST(Text, EscapesOnlyWhatWouldDisturbATerminal) {
  EXPECT_EQ(printable("layer/é 重み\\"), "layer/é 重み\\");
  EXPECT_EQ(printable("a\nb\x1b[2J\x7f"), "a\\x0ab\\x1b[2J\\x7f");
  EXPECT_EQ(printable("\xC2\x9B"), "\\xc2\\x9b");
  EXPECT_EQ(printable("caf\xE9!"), "caf\\xe9!");
}

TEST(Text, FormatsBytesInBinaryUnits) {
  EXPECT_EQ(format_bytes(0), "0 B");
  EXPECT_EQ(format_bytes(1023), "1023 B");
  EXPECT_EQ(format_bytes(1024), "1.0 KiB");
  EXPECT_EQ(format_bytes(3 << 19), "1.5 MiB");
  EXPECT_EQ(format_bytes((1 << 20) - 1), "1.0 MiB");
  EXPECT_EQ(format_bytes(std::numeric_limits<std::int64_t>::max()), "8.0 EiB");
}

TEST(Text, SuggestsTheClosestNameOnlyIfItIsClose) {
  const std::vector<std::string> names = {"model/embed", "model/lm_head", "layer10/bias", "layer1/bias", "module.norm"};
  EXPECT_EQ(closest_name("model/head", names), "model/lm_head");
  EXPECT_EQ(closest_name("layer1/bais", names), "layer1/bias");
  EXPECT_EQ(closest_name("norm", names), "module.norm");
  EXPECT_EQ(closest_name("optimizer/step", names), std::nullopt);
  EXPECT_EQ(closest_name("anything", {}), std::nullopt);
}

}  // namespace
}  // namespace meshckpt::internal
