#include <complex>
#include <limits>

#include "cli/command.hpp"

namespace meshckpt::test {
namespace {

TEST(Show, ListsEveryKindOfEntryWithoutReadingTensors) {
  Value config = Value::map({{"big", Value::integer("123456789012345678901234567890")},
                             {7, Value::tuple({std::numeric_limits<double>::infinity(), Value(), Bytes(2)})}});
  TextSavable rng("abc");
  save_weights("saved", {patterned("h.10.w", DType::bfloat16, {3, 4}), patterned("h.2.w", DType::boolean, {})},
               {.step = 3, .metrics = {{"loss", 0.5}}, .attributes = {{"by", "us"}}}, [&](State& state) {
                 state.add("config", &config);
                 state.add_per_rank("rng", rng);
                 state.add_feed("input", 9, rng);
               });
  damage_tensor("saved", "h.10.w", 0);

  EXPECT_TRUE(
      command({"show", "saved"}).is(0, {"h.10.w  bfloat16  [3,4]  24 B", "loss=0.5", "by=us", "'big'", "1 feed"}));
  const Outcome shown = command({"show", "saved", "--json"});
  EXPECT_EQ(shown.json("/tensors"), R"([{"bytes":1,"dtype":"bool","name":"h.2.w","shape":[]},)"
                                    R"({"bytes":24,"dtype":"bfloat16","name":"h.10.w","shape":[3,4]}])");
  EXPECT_TRUE(shown.is(0, {R"("value":{"big":123456789012345678901234567890,"7":["inf",null,{"hex":"0000"}]})"}));
  EXPECT_EQ(shown.json("/per_rank"), R"([{"bytes":3,"name":"rng","ranks":[0]}])");
  EXPECT_EQ(shown.json("/feeds/0/feeds"), "[9]");
  EXPECT_TRUE(command({"show", "saved", "--stats"}).is(1, {"h.10.w", "damaged"}));
}

TEST(Show, APatternSelectsNames) {
  save_weights("saved", {vector_of<char>("model/a", {1}), vector_of<char>("model.b", {1, 2}),
                         vector_of<char>("models/c", {1, 2, 3, 4})});
  EXPECT_EQ(command({"show", "saved", "model", "--json"}).json("/bytes"), "3");
  EXPECT_EQ(command({"show", "saved", "*/?", "--json"}).json("/bytes"), "5");
  EXPECT_EQ(command({"show", "saved", "[m]*[bc]", "--json"}).json("/bytes"), "6");
  EXPECT_TRUE(command({"show", "saved", "modl/a"}).is(2, {"matches no name", "closest: model/a"}));
}

TEST(Show, StatsAreOfTheFiniteElements) {
  using Floats = std::numeric_limits<float>;
  std::vector<float> long_one(600'000, 2);
  long_one.front() = -300'998;
  long_one.back() = 1002;
  save_weights("saved",
               {vector_of<float>("a", {1, Floats::quiet_NaN(), -3, Floats::infinity(), -Floats::infinity(), 8}),
                vector_of<std::uint64_t>("b", {18'446'744'073'709'551'615U, 9'007'199'254'740'993}),
                {"c", DType::bfloat16, {3}, bytes_of<std::uint16_t>({0x3F80, 0xC000, 0x7FC0})},
                vector_of<std::complex<float>>("d", {{3, 4}, {0, -1}}),
                vector_of<float>("e", {}),
                vector_of<double>("f", {1.5e308, 1.5e308}),
                vector_of("g", long_one)});
  const Outcome shown = command({"show", "saved", "--stats", "--json"});
  EXPECT_EQ(shown.json("/tensors/0/stats"), R"({"inf":2,"max":8.0,"mean":2.0,"min":-3.0,"nan":1})");
  EXPECT_EQ(shown.json("/tensors/1/stats/max"), "18446744073709551615");
  EXPECT_EQ(shown.json("/tensors/1/stats/min"), "9007199254740993");
  EXPECT_EQ(shown.json("/tensors/2/stats"), R"({"inf":0,"max":1.0,"mean":-0.5,"min":-2.0,"nan":1})");
  EXPECT_EQ(shown.json("/tensors/3/stats"), R"({"inf":0,"max":5.0,"mean":3.0,"min":1.0,"nan":0})");
  EXPECT_EQ(shown.json("/tensors/4/stats"), R"({"inf":0,"max":null,"mean":null,"min":null,"nan":0})");
  EXPECT_EQ(shown.json("/tensors/5/stats/mean"), "1.5e+308");
  EXPECT_EQ(shown.json("/tensors/6/stats"), R"({"inf":0,"max":1002.0,"mean":1.5,"min":-300998.0,"nan":0})");
  EXPECT_TRUE(command({"show", "saved", "a", "--stats"}).is(0, {"MEAN", "-3    8     2    1    2"}));
}

}  // namespace
}  // namespace meshckpt::test
