#include "base/pattern.hpp"

#include "harness/harness.hpp"

namespace meshckpt::test {
namespace {

using internal::Pattern;

TEST(Patterns, MatchWholeNames) {
  const std::vector<std::tuple<std::string, std::string, bool>> cases{{"a/b", "a/b", true},
                                                                      {"a", "a/b", false},
                                                                      {"a*", "a/b.c", true},
                                                                      {"*", "", true},
                                                                      {"?", "é", true},
                                                                      {"??", "é", false},
                                                                      {"h.#.w", "h.12.w", true},
                                                                      {"h.#.w", "h..w", false},
                                                                      {"h.1#", "h.12", false},
                                                                      {"[a-c]x", "bx", true},
                                                                      {"[!a-c]x", "bx", false},
                                                                      {"[!a-c]x", "éx", true},
                                                                      {"[]-]", "-", true},
                                                                      {"{q,k,}w", "w", true},
                                                                      {"{a,ab}c", "abc", true},
                                                                      {"{q,k}", "v", false},
                                                                      {R"(\*\[0])", "*[0]", true},
                                                                      {R"(\*)", "x", false}};
  for (const auto& [pattern, name, matches] : cases) EXPECT_EQ(Pattern(pattern).matches(name), matches) << pattern;
}

TEST(Patterns, CapturesFillAReplacement) {
  EXPECT_EQ(Pattern("h.#.*").rename("h.10.attn.w", "*/layer#"), "attn.w/layer10");
  EXPECT_EQ(Pattern("*.*").rename("a.b.c", "{2}|{1}"), "b.c|a");
  EXPECT_EQ(Pattern("*#").rename("layer12", "#-*"), "12-layer");
  EXPECT_EQ(Pattern("{q,k}_?").rename("k_w", R"(?\*{1})"), "w*k");
  EXPECT_EQ(Pattern("a*").rename("b", "*"), std::nullopt);
}

TEST(Patterns, MalformedOnesAreRefused) {
  for (const char* text : {"[a", "[", "[b-a]", "[é]", "{a,b", "{a*}", "a\\"}) {
    EXPECT_TRUE(fails(ErrorCode::invalid_argument, [&] { const Pattern pattern(text); }, {text}));
  }
  for (const char* text : {"**", "#", "{2}", "{0}", "{a}", "{1", "\\"}) {
    EXPECT_TRUE(fails(ErrorCode::invalid_argument, [&] { Pattern("a*").check_replacement(text); }, {text}));
  }
}

/// Plain backtracking would not finish.
TEST(Patterns, ManyStarsDoNotTakeExponentialTime) {
  std::string pattern;
  for (int i = 0; i < 40; ++i) pattern += "*a";
  EXPECT_FALSE(Pattern(pattern + "b").matches(std::string(200, 'a')));
}

}  // namespace
}  // namespace meshckpt::test
