#include <limits>

#include "cli/command.hpp"

namespace meshckpt::test {
namespace {

TEST(Diff, ReportsStructureAndValues) {
  std::int64_t tokens = 1;
  TextSavable rng("one");
  const auto add_more = [&](State& state) {
    state.add("tokens", &tokens);
    state.add_per_rank("rng", rng);
  };
  save_weights("a", {vector_of<float>("cast", {1, 2.5}), vector_of<float>("gone", {1}), vector_of<float>("grown", {1})},
               {}, add_more);
  tokens = 2;
  rng.text = "two";
  save_weights("b", {vector_of<int>("cast", {1, 2}), vector_of<float>("grown", {1, 2}), vector_of<char>("new", {})}, {},
               add_more);
  const Outcome found = command({"diff", "a", "b", "--json"});
  EXPECT_TRUE(found.is(1));
  EXPECT_EQ(found.json("/differences"),
            R"([{"a":"float32","b":"int32","kind":"dtype","name":"cast"},)"
            R"({"at":[1],"differing":1,"elements":2,"kind":"elements","largest":0.5,"name":"cast","with_nan":0},)"
            R"({"a":"float32[1]","b":null,"kind":"only_in_a","name":"gone"},)"
            R"({"a":[1],"b":[2],"kind":"shape","name":"grown"},)"
            R"({"a":null,"b":"uint8[0]","kind":"only_in_b","name":"new"},)"
            R"({"kind":"per_rank","name":"rng","ranks":[0]},)"
            R"({"a":1,"b":2,"kind":"value","name":"tokens"}])");
  EXPECT_TRUE(command({"diff", "a", "b"}).is(1, {"1 -> 2", "largest difference: 0.5, in cast", "7 differences"}));
}

TEST(Diff, ReadsOnlyTheBlocksWhoseChecksumsDiffer) {
  std::vector<float> w(16 * 100, 1);
  const SaveOptions small_blocks = {.storage = {.block_bytes = 64}};
  save_weights("a", {{"w", DType::float32, {100, 16}, bytes_of(w)}}, small_blocks);
  w[16 * 3 + 1] = 1.25;
  w[16 * 50 + 2] = -2;
  w[16 * 99 + 3] = 4;
  save_weights("b", {{"w", DType::float32, {100, 16}, bytes_of(w)}}, small_blocks);
  save_weights("b_in_one_block", {{"w", DType::float32, {100, 16}, bytes_of(w)}}, {.step = 9});

  const Outcome found = command({"diff", "a", "b", "--json"});
  EXPECT_EQ(found.json("/differences/0"),
            R"({"at":[50,2],"differing":3,"elements":1600,"kind":"elements","largest":3.0,"name":"w","with_nan":0})");
  EXPECT_EQ(found.json("/bytes_read"), "192");
  EXPECT_EQ(found.json("/bytes_skipped"), "6208");
  EXPECT_EQ(command_on_three_ranks({"diff", "a", "b", "--json"}).out, found.out);
  EXPECT_EQ(command({"diff", "a", "b_in_one_block", "--json"}).json("/differences"), found.json("/differences"));
  EXPECT_TRUE(command({"diff", "b", "b_in_one_block"}).is(0, {": equal"}));

  damage_tensor("b", "w", 0);
  EXPECT_EQ(command({"diff", "a", "b", "--json"}).out, found.out);
  damage_tensor("b", "w", 64 * 3);
  EXPECT_TRUE(command({"diff", "a", "b"}).is(1, {"damaged"}));
}

TEST(Diff, ComparesBitsAndMeasuresExactly) {
  const float nan = std::numeric_limits<float>::quiet_NaN();
  const float inf = std::numeric_limits<float>::infinity();
  const std::int64_t huge = std::int64_t{1} << 62;
  save_weights("a", {vector_of<float>("f", {nan, inf, 0.0F, 1}), vector_of<std::int64_t>("i", {huge})});
  save_weights("b", {vector_of<float>("f", {nan, inf, -0.0F, nan}), vector_of<std::int64_t>("i", {huge + 1})});
  const Outcome found = command({"diff", "a", "b", "--json"});
  EXPECT_EQ(found.json("/differences/0"),
            R"({"at":[2],"differing":2,"elements":4,"kind":"elements","largest":0.0,"name":"f","with_nan":1})");
  EXPECT_EQ(found.json("/largest"), R"({"difference":1.0,"name":"i"})");
}

}  // namespace
}  // namespace meshckpt::test
